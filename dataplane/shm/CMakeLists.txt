add_library(weft_shm STATIC
  atomics.cc doorbell.cc handover_copy.cc ring.cc shared_clock.cc staging_map.cc)
target_link_libraries(weft_shm PUBLIC weft_base)
