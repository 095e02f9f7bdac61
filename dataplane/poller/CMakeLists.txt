add_library(weft_poller STATIC
  bus_guard.cc call_queue.cc copier.cc engine.cc events.cc peer_gateway.cc peer_table.cc poller.cc
  region_table.cc relay.cc uplink.cc uplink_table.cc)
target_link_libraries(weft_poller
  PUBLIC weft_shm
  PRIVATE weft_link weft_transport absl::flat_hash_map absl::flat_hash_set)
