weft_test(weftctl_test SOURCES weftctl_test.cc LIBRARIES weft_weftctl)
