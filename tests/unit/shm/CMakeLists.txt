weft_test(shm_test SOURCES atomics_test.cc shm_test.cc LIBRARIES weft_shm)
