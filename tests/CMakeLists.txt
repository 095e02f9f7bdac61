find_package(GTest REQUIRED)

# weft_test(NAME SOURCES... LIBRARIES...): one GoogleTest program, run by CTest.
function(weft_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Optimising assertions doubles the build time and speeds up nothing that matters.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(simulation)
add_subdirectory(unit)
if(NOT WEFT_DATAPLANE_ONLY)
  add_subdirectory(support)
  add_subdirectory(bench)
else()
  add_subdirectory(support/efa_model)
endif()
add_subdirectory(conformance)
add_subdirectory(libfabric)
