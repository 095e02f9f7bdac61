add_subdirectory(peer)

weft_test(gateway_test
  SOURCES atomic_test.cc bulk_parts_test.cc copy_test.cc fairness_test.cc memory_object_test.cc
          forwarding_test.cc outbox_deliveries_test.cc relay_test.cc shards_test.cc
  LIBRARIES weft_library weft_gateway absl::flat_hash_map absl::node_hash_map)

weft_test(shard_test SOURCES relay_parts_test.cc shard_test.cc
  LIBRARIES weft_gateway absl::flat_hash_map absl::node_hash_map)

weft_test(lease_test SOURCES lease_test.cc LIBRARIES weft-efa-model weft_efa_hosts weft_gateway)

# One test overwrites memory under a read on purpose. And ThreadSanitizer blocks signals during a
# handler, so a thread that has jumped out of one SIGBUS dies of the next.
if(WEFT_SANITIZE STREQUAL "thread")
  set_tests_properties(gateway_test PROPERTIES
    ENVIRONMENT GTEST_FILTER=-*ReadThatOutlivesItsGrant*:*Truncated*)
endif()
