weft_test(rpc_test SOURCES devices_test.cc LIBRARIES weft_rpc)
