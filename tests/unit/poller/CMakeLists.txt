weft_test(poller_test SOURCES copy_test.cc relay_test.cc LIBRARIES weft_poller)
