find_package(SQLite3 REQUIRED)

weft_test(resources_test
  SOURCES attachment_test.cc profiles_test.cc provisioning_test.cc quota_test.cc region_test.cc
          restart_test.cc storage_test.cc tables_test.cc
  LIBRARIES weft_resources weft_transfers SQLite::SQLite3)
target_compile_definitions(resources_test PRIVATE FIXTURE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
