find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

weft_sources(sources . node shard relay peer bulk fairness)
add_library(weft_gateway STATIC ${sources})
target_link_libraries(weft_gateway
  PUBLIC weft_shared weft_rdma
  PRIVATE weft_link weft_transport absl::flat_hash_map absl::flat_hash_set absl::node_hash_map
          PkgConfig::XXHASH)
