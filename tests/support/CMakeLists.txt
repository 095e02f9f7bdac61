set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(weft-without-cma without_cma.cc)
add_executable(weft-delay-line delay_line.cc)
add_subdirectory(exercise)
add_subdirectory(efa_model)

add_executable(weft-known-calls known_calls.cc)
target_link_libraries(weft-known-calls PRIVATE weft Threads::Threads)

add_executable(weft-host-program host_program.cc)
target_link_libraries(weft-host-program PRIVATE weft Threads::Threads)
