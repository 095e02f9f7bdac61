weft_test(endpoint_test SOURCES endpoint_test.cc LIBRARIES weft_endpoint)
