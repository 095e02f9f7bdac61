# network.cc and threadless.cc define all that udp_link.cc, route_mtu.cc, call_queue.cc and
# events.cc do, so the linker leaves those in their libraries.
add_executable(simulate_nodes
  audit_endpoint.cc audit_poller.cc ledger.cc main.cc
  network.cc node.cc program.cc threadless.cc world.cc)
target_link_libraries(simulate_nodes PRIVATE
  weft_endpoint weft_poller weft_transport absl::flat_hash_map absl::node_hash_map)
set_source_files_properties(audit_endpoint.cc audit_poller.cc
  PROPERTIES COMPILE_OPTIONS -fno-access-control)
set_target_properties(simulate_nodes PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

weft_test(node_simulation_test SOURCES node_simulation_test.cc LIBRARIES weft_base)
target_compile_definitions(node_simulation_test PRIVATE
  WEFT_SIMULATE_NODES="$<TARGET_FILE:simulate_nodes>")
add_dependencies(node_simulation_test simulate_nodes)
