add_subdirectory(end)

add_library(weft_benchmarks STATIC benchmarks.cc end_process.cc peer_calls.cc plan.cc site.cc)
add_dependencies(weft_benchmarks weftd-bench)
target_link_libraries(weft_benchmarks PUBLIC weft_peering PRIVATE weft_grpc)
# Nothing here runs per message, and gRPC's templates are long to optimise.
target_compile_options(weft_benchmarks PRIVATE -O1)
