weft_test(transport_test SOURCES packet_test.cc seal_test.cc LIBRARIES weft_simulation)
