add_library(weft_transfers STATIC transfer.cc transfer_end.cc transfer_engine.cc)
target_link_libraries(weft_transfers PUBLIC weft_peering PRIVATE absl::strings absl::str_format)
