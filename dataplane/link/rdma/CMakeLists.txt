pkg_check_modules(RDMA_CORE REQUIRED IMPORTED_TARGET libefa libibverbs)

add_library(weft_rdma STATIC
  address_cache.cc background.cc deregistration.cc device.cc faults.cc link_buffers.cc numa.cc
  protection_domain.cc queue_pair.cc queue_pair_keeper.cc queue_pair_link.cc rdma_fabric.cc
  read_poller.cc read_peer.cc registration.cc striping_reader.cc striping_recovery.cc wake_set.cc)
target_link_libraries(weft_rdma PUBLIC weft_executor weft_link PRIVATE PkgConfig::RDMA_CORE)
