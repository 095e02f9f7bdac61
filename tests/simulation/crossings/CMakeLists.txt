add_executable(simulate_crossings main.cc)
target_link_libraries(simulate_crossings PRIVATE weft_simulated_nodes)
set_target_properties(simulate_crossings PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME crossings COMMAND simulate_crossings)
set_tests_properties(crossings PROPERTIES TIMEOUT 600)
