weft_test(peer_test SOURCES dialling_test.cc poll_schedule_test.cc session_test.cc
  LIBRARIES weft_gateway weft_simulation absl::flat_hash_map)
