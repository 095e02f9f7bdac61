find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_resources STATIC
  attachments.cc catalog.cc edit.cc labels.cc names.cc poller_dataplane.cc provisioner.cc
  region_access.cc region_memory.cc region_streams.cc regions.cc resource_manager.cc restore.cc
  settings.cc store.cc watch.cc)
target_sources(weft_resources PRIVATE holdings.cc)
target_sources(weft_resources PRIVATE quotas.cc)
target_sources(weft_resources PRIVATE profiles.cc)
target_link_libraries(weft_resources
  PUBLIC weft_poller weft_proto weft_text
  PRIVATE OpenSSL::Crypto PkgConfig::XXHASH spdlog::spdlog SQLite::SQLite3)
# Nothing here runs per message, and this halves its time to compile.
target_compile_options(weft_resources PRIVATE -O1)
target_sources(weft_resources PRIVATE pods.cc)
