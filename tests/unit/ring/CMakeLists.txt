weft_test(ring_test SOURCES atomics_test.cc ring_test.cc LIBRARIES weft_shared)
