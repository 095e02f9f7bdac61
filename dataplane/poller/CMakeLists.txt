find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_poller STATIC
  atomic_sessions.cc atomic_unit.cc bus_guard.cc call_queue.cc copier.cc copier_memory.cc
  copier_requests.cc courier.cc engine.cc engine_peers.cc events.cc fair_queue.cc lender.cc
  parcel.cc path_choice.cc peer_gateway.cc peer_handshake.cc peer_table.cc pins.cc poller.cc
  ports.cc pull_pacer.cc reader.cc region_table.cc relay.cc saved_parcels.cc share_table.cc
  source_pacer.cc targets.cc uplink.cc uplink_table.cc waiting_room.cc)
target_link_libraries(weft_poller
  PUBLIC weft_shm weft_rdma
  PRIVATE weft_link weft_transport absl::flat_hash_map absl::flat_hash_set absl::node_hash_map
          PkgConfig::XXHASH)
