add_library(weft_shm STATIC atomics.cc doorbell.cc handover_copy.cc ring.cc)
target_link_libraries(weft_shm PUBLIC weft_base)
