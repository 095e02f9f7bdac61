add_library(weft_link STATIC route_mtu.cc sibling_link.cc udp_link.cc)
target_link_libraries(weft_link PUBLIC weft_base)
add_subdirectory(rdma)
