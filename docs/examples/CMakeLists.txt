add_executable(ping_pong ping_pong.cc)
target_link_libraries(ping_pong PRIVATE weft)
set_target_properties(ping_pong PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
