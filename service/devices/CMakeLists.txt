add_library(weft_devices STATIC inventory.cc sysfs.cc)
target_link_libraries(weft_devices PUBLIC weft_rdma PRIVATE absl::strings)
