add_library(weft_endpoint STATIC
  copier.cc engine.cc engine_peers.cc engine_receive.cc engine_rma.cc engine_send.cc loans.cc
  local_channel.cc mailbox.cc region_handle.cc remote_channel.cc uplink.cc)
target_link_libraries(weft_endpoint PUBLIC weft_shm)
set_target_properties(weft_endpoint PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO})
