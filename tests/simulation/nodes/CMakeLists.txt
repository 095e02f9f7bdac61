# network.cc, threadless.cc and gateway_process.cc define what is used of udp_link.cc, route_mtu.cc,
# wake_set.cc, executor.cc, idler.cc and shard_thread.cc, so the linker leaves those out.
add_library(weft_simulated_nodes OBJECT
  audit_poller.cc efa_device.cc gateway_process.cc layout.cc ledger.cc network.cc node.cc
  poster.cc threadless.cc verbs.cc world.cc)
target_link_libraries(weft_simulated_nodes PUBLIC
  weft_library weft_gateway weft_transport absl::flat_hash_map absl::node_hash_map)
target_link_options(weft_simulated_nodes INTERFACE
  LINKER:--wrap=send,--wrap=sendmsg,--wrap=close,--wrap=epoll_ctl,--wrap=syscall
  LINKER:--wrap=eventfd_write,--wrap=getrlimit
  LINKER:--wrap=_ZNK4weft8PullRoom4FillEmPKSt4bytem)
# The fortified longjmp refuses to change stacks.
set_source_files_properties(world.cc PROPERTIES COMPILE_OPTIONS -U_FORTIFY_SOURCE)

add_executable(simulate_nodes
  audit_endpoint.cc audit_leases.cc main.cc program.cc sandbox.cc scenario.cc)
target_link_libraries(simulate_nodes PRIVATE weft_simulated_nodes)
target_link_options(simulate_nodes PRIVATE
  LINKER:--wrap=mmap,--wrap=mremap,--wrap=munmap,--wrap=fallocate)
set_source_files_properties(audit_endpoint.cc audit_leases.cc audit_poller.cc gateway_process.cc
  PROPERTIES COMPILE_OPTIONS -fno-access-control)
set_target_properties(simulate_nodes PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

weft_test(node_simulation_test SOURCES node_simulation_test.cc LIBRARIES weft_base SHARDS 3)
target_compile_definitions(node_simulation_test PRIVATE
  WEFT_SIMULATE_NODES="$<TARGET_FILE:simulate_nodes>")
add_dependencies(node_simulation_test simulate_nodes)
