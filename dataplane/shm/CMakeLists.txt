add_library(weft_shm STATIC doorbell.cc ring.cc)
target_link_libraries(weft_shm PUBLIC weft_base)
