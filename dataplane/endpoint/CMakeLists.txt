add_library(weft_endpoint STATIC
  address_book.cc atomic_sender.cc copier.cc engine.cc engine_bind.cc engine_close.cc
  engine_complete.cc engine_connect.cc engine_order.cc engine_peers.cc engine_quick.cc
  engine_receive.cc engine_regions.cc engine_request.cc engine_rma.cc engine_sample.cc
  engine_send.cc engine_serve.cc engine_unexpected.cc grants.cc hub.cc jam_watch.cc loans.cc
  local_channel.cc mailbox.cc matcher.cc op.cc outbox.cc outlets.cc paired_channels.cc
  private_memory.cc region_handle.cc remote_channel.cc stall_watch.cc uplink.cc waitable.cc)
target_link_libraries(weft_endpoint PUBLIC weft_shm)
set_target_properties(weft_endpoint PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO})
