# The gateway comes from $WEFT_BIN_DIR, or else from this build.
weft_test(conformance_test
  SOURCES atomics_test.cc cancel_test.cc completion_test.cc delivery_test.cc failures_test.cc
    fixture.cc huge_test.cc keys_test.cc lifecycle_test.cc local_memory_test.cc
    matching_test.cc messages_test.cc
    ordering_test.cc peers_test.cc progress_test.cc regions_test.cc rma_test.cc strides_test.cc
    parts_test.cc test_gateway.cc
  LIBRARIES weft weft_base
  # Most tests run on six paths. With a count that shares no factor with six, no run gets only the
  # slowest path.
  SHARDS 7 FILTER -*Huge*)
# It asks for optimisation, which would apply to the sources joined after it too.
set_source_files_properties(fixture.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT WEFT_DATAPLANE_ONLY)
  add_dependencies(conformance_test weftd weftctl weft-efa-model)
endif()

# Each path takes about a minute, so this has one for each transport.
add_test(NAME conformance_huge_test
  COMMAND conformance_test --gtest_filter=*Huge*/SameDomain:*Huge*/OtherNode:*Huge*/EfaModel)
set_tests_properties(conformance_huge_test PROPERTIES LABELS slow TIMEOUT 900)

# The paths through a gateway, with four shards, and the EFA model as each kind of instance.
function(weft_conformance_variant name filter)
  add_test(NAME conformance_${name} COMMAND conformance_test --gtest_filter=${filter}-*Huge*)
  set_tests_properties(conformance_${name} PROPERTIES LABELS slow TIMEOUT 900 ENVIRONMENT "${ARGN}")
endfunction()
weft_conformance_variant(4_shards */OtherDomain:*/ThroughGateway:*/OtherNode WEFT_TEST_POLLERS=4)
foreach(instance c5n p4d p5 p5en)
  foreach(pollers 1 4)
    weft_conformance_variant(${instance}_${pollers}_shards */EfaModel
      WEFT_TEST_EFA_INSTANCE=${instance} WEFT_TEST_POLLERS=${pollers})
  endforeach()
endforeach()

# The tests with threads, so that ThreadSanitizer's build need not compile the rest.
if(WEFT_SANITIZE STREQUAL "thread")
  weft_test(threads_test
    SOURCES fixture.cc progress_test.cc test_gateway.cc
    LIBRARIES weft weft_base
    FILTER *Thread*:*EventLoops*-*/EfaModel*)
endif()
