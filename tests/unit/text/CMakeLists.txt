weft_test(text_test SOURCES text_test.cc LIBRARIES weft_text)
