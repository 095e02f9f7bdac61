weft_test(shm_test SOURCES shm_test.cc LIBRARIES weft_shm)
