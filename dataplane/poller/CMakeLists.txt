add_library(weft_poller STATIC bus_guard.cc)
target_link_libraries(weft_poller PUBLIC weft_shm)
