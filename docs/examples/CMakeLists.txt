foreach(example connection ping_pong remote_memory strides)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE weft)
  set_target_properties(${example} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()
