pkg_check_modules(LIBFABRIC REQUIRED IMPORTED_TARGET libfabric)

weft_test(libfabric_test
  SOURCES addresses_test.cc completions_test.cc fixture.cc host_process_test.cc info_test.cc
    memory_test.cc messages_test.cc party.cc ../conformance/test_gateway.cc
  LIBRARIES weft weft_base PkgConfig::LIBFABRIC)
add_dependencies(libfabric_test weft-fi)
if(NOT WEFT_DATAPLANE_ONLY)
  add_dependencies(libfabric_test weftd)
endif()

# AddressSanitizer does not see pthread_cancel unwind a stack, and would trip over the marks that
# the frames leave there. This option keeps the frames elsewhere.
set(asan ASAN_OPTIONS=detect_stack_use_after_return=1)
set_tests_properties(libfabric_test PROPERTIES ENVIRONMENT ${asan})

# The same program on the libfabric 2 that ./dev fetches from conda-forge.
set(cache $ENV{HOME}/.cache)
if(DEFINED ENV{XDG_CACHE_HOME})
  set(cache $ENV{XDG_CACHE_HOME})
endif()
add_test(NAME libfabric_2_test COMMAND libfabric_test)
set_tests_properties(libfabric_2_test PROPERTIES TIMEOUT 600
  ENVIRONMENT "LD_LIBRARY_PATH=${cache}/weft/peers/lib;WEFT_TEST_LIBFABRIC_MAJOR=2;${asan}")
