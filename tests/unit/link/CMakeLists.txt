weft_test(link_test SOURCES udp_link_test.cc LIBRARIES weft_link)
