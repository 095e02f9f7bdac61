weft_test(base_test SOURCES base_test.cc LIBRARIES weft_base)
