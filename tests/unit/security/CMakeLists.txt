weft_test(security_test SOURCES security_test.cc LIBRARIES weft_security)
