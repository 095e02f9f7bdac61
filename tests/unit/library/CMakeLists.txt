weft_test(library_test SOURCES library_test.cc LIBRARIES weft_library)
