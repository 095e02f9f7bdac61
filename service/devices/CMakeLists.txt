add_library(weft_devices STATIC interfaces.cc inventory.cc sysfs.cc)
target_link_libraries(weft_devices PUBLIC weft_rdma absl::statusor PRIVATE absl::strings)
