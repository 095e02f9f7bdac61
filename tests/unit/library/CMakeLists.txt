weft_test(library_test SOURCES library_test.cc pairs_test.cc parts_test.cc spare_pages_test.cc
  LIBRARIES weft_library)
weft_test(range_list_test SOURCES range_list_test.cc LIBRARIES weft_shared)
