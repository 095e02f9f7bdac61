weft_test(link_test SOURCES udp_link_test.cc LIBRARIES weft_link)

weft_test(rdma_test SOURCES rdma_link_test.cc rdma_read_test.cc
  LIBRARIES weft-efa-model weft_efa_hosts weft_rdma weft_gateway)

if(NOT WEFT_DATAPLANE_ONLY)
  add_executable(weft-verbs-link-test verbs_link_test.cc)
  target_link_libraries(weft-verbs-link-test PRIVATE weft_rdma GTest::gtest_main)
  target_compile_options(weft-verbs-link-test PRIVATE -O0)
endif()
