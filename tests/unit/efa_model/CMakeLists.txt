weft_test(efa_model_test
  SOURCES misuse_test.cc traffic_test.cc
  LIBRARIES weft-efa-model weft_efa_hosts PkgConfig::RDMA_CORE)
