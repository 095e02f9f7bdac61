set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(weft-stepping-clock MODULE stepping_clock.cc)

# It takes the place of the poller's loop, whose single pass is private.
add_executable(weft-poller-passes poller_passes.cc)
target_link_libraries(weft-poller-passes PRIVATE
  weft_bench weft_gateway weft_transport absl::flat_hash_map absl::node_hash_map)

add_custom_target(guard-programs)
add_dependencies(guard-programs weft-bench-libfabric weft-bench-libweft weft-fi weft-poller-passes
  weft-stepping-clock weft-without-cma weftd)
