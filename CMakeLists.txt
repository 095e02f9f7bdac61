cmake_minimum_required(VERSION 3.25)
project(Weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_BUILD_TESTS "Build the tests, benchmarks and examples" ON)
option(WEFT_DATAPLANE_ONLY "Leave out the service and all that needs it" OFF)
option(WEFT_BUILD_PYTHON "Build the Python package even with WEFT_DATAPLANE_ONLY" OFF)
option(WEFT_FAST_BUILD "Join sources, precompile headers, and link the tests with mold" ON)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

# For libweft alone, where a message crosses several files in a few tens of nanoseconds.
include(CheckIPOSupported)
check_ipo_supported(RESULT WEFT_LTO LANGUAGES CXX)
if(WEFT_SANITIZE)
  set(WEFT_LTO OFF)
endif()

# The headers that are worth precompiling.
set(WEFT_COMMON_HEADERS <algorithm> <array> <atomic> <chrono> <condition_variable> <deque>
  <functional> <map> <memory> <mutex> <optional> <set> <span> <string> <thread> <unordered_map>
  <variant> <vector>)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)

add_subdirectory(dataplane)
add_subdirectory(api/libfabric)

if(NOT WEFT_DATAPLANE_ONLY)
  add_subdirectory(api/proto)
  add_subdirectory(service/text)
  add_subdirectory(service/manifest)
  add_subdirectory(service/security)
  add_subdirectory(service/resources)
  add_subdirectory(service/reconciler)
  add_subdirectory(service/devices)
  add_subdirectory(service/doctor)
  add_subdirectory(service/calls)
  add_subdirectory(service/rpc)
  add_subdirectory(service/peering)
  add_subdirectory(service/transfers)
  add_subdirectory(service/bench)
  add_subdirectory(service/weftctl)
  add_subdirectory(service/kubelet)
  add_subdirectory(service/attach)
  add_subdirectory(service/metrics)
  add_subdirectory(service/weftd)
endif()

if(WEFT_BUILD_PYTHON OR NOT WEFT_DATAPLANE_ONLY)
  add_subdirectory(api/python)
endif()

add_subdirectory(deploy/packaging)

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(docs/examples)
  add_subdirectory(tests)
endif()

# Most of the time that a small source takes to compile goes into its headers. So a target's sources
# are compiled as one, which needs their file-local names to differ. The exception is the dataplane
# that is shipped: its code must not depend on how files are grouped, and one of them must be quick
# to rebuild. It has its common headers precompiled instead.
function(weft_speed_up_target target)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  list(LENGTH sources count)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(folder MATCHES "^(dataplane|api/libfabric)" AND CMAKE_BUILD_TYPE MATCHES "^Rel"
      AND NOT WEFT_SANITIZE)
    # Precompiling takes about as long as it saves on three sources.
    if(count GREATER 3)
      target_precompile_headers(${target} PRIVATE ${WEFT_COMMON_HEADERS})
      if(absl::flat_hash_map IN_LIST libraries)
        target_precompile_headers(${target} PRIVATE <absl/container/flat_hash_map.h>)
      endif()
    endif()
  elseif(count GREATER 1 AND NOT target STREQUAL weft_proto)  # protoc reuses file-local names.
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # GCC takes a joined source for a header, whose classes must not hold file-local types.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
  if(GTest::gtest_main IN_LIST libraries)
    target_precompile_headers(${target} REUSE_FROM weft_test_headers)
  endif()
endfunction()

function(weft_speed_up_folder folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "UTILITY|INTERFACE_LIBRARY")
      weft_speed_up_target(${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    weft_speed_up_folder(${child})
  endforeach()
endfunction()

if(WEFT_FAST_BUILD)
  weft_speed_up_folder(${PROJECT_SOURCE_DIR})
endif()
