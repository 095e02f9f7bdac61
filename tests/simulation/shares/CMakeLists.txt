add_executable(simulate_shares main.cc workloads.cc)
target_link_libraries(simulate_shares PRIVATE weft_simulated_nodes)
set_target_properties(simulate_shares PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(scenario
    latency-beside-bulk latency-beside-parts latency-beside-records latency-within-fabric
    latency-unshaped weights-bulk weights-parts weights-records weights-mixed
    weights-unshaped weights-unshaped-parts weights-unshaped-mixed
    cap-source cap-destination cap-far-end cap-asleep)
  add_test(NAME shares_${scenario} COMMAND simulate_shares ${scenario})
  set_tests_properties(shares_${scenario} PROPERTIES TIMEOUT 600)
endforeach()
foreach(scenario latency-beside-bulk weights-bulk weights-records weights-mixed cap-source cap-destination)
  add_test(NAME shares_${scenario}-3-shards COMMAND simulate_shares ${scenario} 3)
  set_tests_properties(shares_${scenario}-3-shards PROPERTIES TIMEOUT 600)
endforeach()
