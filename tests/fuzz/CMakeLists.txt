# These run in a build with clang and WEFT_SANITIZE=address,undefined,fuzzer-no-link, which
# `./dev test fuzz` makes. Any other build only tells clang-tidy how to read them.
add_custom_target(fuzzers)

function(weft_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}_fuzz.cc ${ARG_SOURCES})
  target_link_libraries(fuzz-${name} PRIVATE weft_fuzz_target ${ARG_LIBRARIES})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(fuzzers fuzz-${name})
endfunction()

add_library(weft_fuzz_target OBJECT EXCLUDE_FROM_ALL target.cc)
target_link_libraries(weft_fuzz_target PUBLIC weft_base)

weft_fuzzer(datagram LIBRARIES weft_simulation)
weft_fuzzer(peer LIBRARIES weft_gateway)
weft_fuzzer(ring LIBRARIES weft_shared)
weft_fuzzer(uplink LIBRARIES weft_gateway)

# The attach service's own library would bring gRPC into this build, by way of peering.
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
set(service ${PROJECT_SOURCE_DIR}/service)
file(GLOB attach_sources CONFIGURE_DEPENDS ${service}/attach/*.cc)
weft_fuzzer(attach
  SOURCES attach_gateway.cc ${attach_sources} ${service}/kubelet/pod_directory.cc
  LIBRARIES weft_resources weft_security OpenSSL::Crypto spdlog::spdlog)
target_link_options(fuzz-attach PRIVATE LINKER:--wrap=nanosleep)
weft_fuzzer(manifest LIBRARIES weft_manifest)

if(WEFT_SANITIZE MATCHES fuzzer)
  # No input reaches a device or is parsed by generated code, and these two are long to instrument.
  target_compile_options(weft_proto PRIVATE -fno-sanitize=all -g0)
  target_compile_options(weft_rdma PRIVATE -fno-sanitize=undefined,fuzzer-no-link -O0)
  # Optimising these takes minutes, and an input's time goes into system calls and SQLite.
  foreach(target weft_resources weft_security fuzz-attach)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endif()
