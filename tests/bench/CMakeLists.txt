set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(weft_bench STATIC pair.cc)
target_include_directories(weft_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_bench PUBLIC absl::flags absl::flags_parse)

add_library(weft_bench_sockets STATIC sockets.cc)
target_link_libraries(weft_bench_sockets PUBLIC weft_bench)

add_executable(weft-bench-bare bare.cc)
target_link_libraries(weft-bench-bare PRIVATE weft_bench_sockets)

add_executable(weft-bench-tcp tcp.cc)
target_link_libraries(weft-bench-tcp PRIVATE weft_bench_sockets)

add_executable(weft-bench-libweft libweft.cc)
target_link_libraries(weft-bench-libweft PRIVATE weft_bench weft)

add_executable(weft-bench-scale scale.cc)
target_link_libraries(weft-bench-scale PRIVATE weft_bench weft)

add_executable(weft-bench-lists lists.cc)
target_link_libraries(weft-bench-lists PRIVATE weft_bench weft)

add_executable(weft-bench-all-to-all all_to_all.cc)
target_link_libraries(weft-bench-all-to-all PRIVATE weft_bench weft)

add_executable(weft-bench-control control.cc)
target_link_libraries(weft-bench-control PRIVATE weft_bench weft_grpc)
# Its time is spent in gRPC's libraries, and optimising their headers takes a minute.
target_compile_options(weft-bench-control PRIVATE -O0)

pkg_check_modules(LIBFABRIC REQUIRED IMPORTED_TARGET libfabric)
add_executable(weft-bench-libfabric libfabric.cc)
target_link_libraries(weft-bench-libfabric PRIVATE weft_bench PkgConfig::LIBFABRIC)

add_custom_target(bench-programs)
add_dependencies(bench-programs
  weft-bench-all-to-all weft-bench-bare weft-bench-control weft-bench-libfabric weft-bench-libweft
  weft-bench-lists weft-bench-scale weft-bench-tcp weft-delay-line weft-exercise weft-fi guard-programs
  weft-without-cma weftctl weftd)
