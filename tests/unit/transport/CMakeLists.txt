weft_test(transport_test
  SOURCES aes_gcm_test.cc packet_test.cc record_reader_test.cc seal_test.cc transmitter_test.cc
  LIBRARIES weft_simulation)
