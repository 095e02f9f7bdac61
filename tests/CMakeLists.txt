find_package(GTest REQUIRED)

if(WEFT_FAST_BUILD)
  if(NOT CMAKE_CROSSCOMPILING)
    string(APPEND CMAKE_EXE_LINKER_FLAGS " -fuse-ld=mold")
  endif()
  # The GoogleTest programs share this one's precompiled header, so it must have their options.
  file(CONFIGURE OUTPUT no_tests.cc CONTENT "int main() {}\n")
  add_executable(weft_test_headers EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/no_tests.cc)
  target_link_libraries(weft_test_headers PRIVATE GTest::gmock)
  target_compile_options(weft_test_headers PRIVATE -O0)
  target_precompile_headers(weft_test_headers PRIVATE ${WEFT_COMMON_HEADERS} <gmock/gmock.h>)
  set_target_properties(weft_test_headers PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

# weft_test(NAME SOURCES... LIBRARIES... [SHARDS COUNT] [FILTER PATTERN]): one GoogleTest program,
# run by CTest. With SHARDS, its tests are dealt out to that many runs, which go side by side.
function(weft_test name)
  cmake_parse_arguments(ARG "" "SHARDS;FILTER" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Optimising assertions doubles the build time and speeds up nothing that matters.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  list(TRANSFORM ARG_FILTER PREPEND --gtest_filter=)
  if(NOT ARG_SHARDS)
    add_test(NAME ${name} COMMAND ${name} ${ARG_FILTER})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900)
    return()
  endif()
  math(EXPR last "${ARG_SHARDS} - 1")
  foreach(shard RANGE ${last})
    add_test(NAME ${name}.${shard} COMMAND ${name} ${ARG_FILTER})
    # The cost makes CTest start these long runs first.
    set_tests_properties(${name}.${shard} PROPERTIES TIMEOUT 900 COST 100
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${ARG_SHARDS};GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

add_subdirectory(simulation)
add_subdirectory(unit)
if(NOT WEFT_DATAPLANE_ONLY)
  add_subdirectory(support)
  add_subdirectory(bench)
  add_subdirectory(guards)
  add_subdirectory(fuzz)
else()
  add_subdirectory(support/efa_model)
endif()
add_subdirectory(conformance)
add_subdirectory(libfabric)
