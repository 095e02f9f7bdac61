weft_test(library_test SOURCES library_test.cc parts_test.cc LIBRARIES weft_library)
