find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_resources STATIC
  attachments.cc catalog.cc conversions.cc edit.cc labels.cc management.cc names.cc pods.cc
  capacities.cc footprint.cc refusals.cc shared_resources.cc
  backup.cc mirrored_store.cc refill.cc region_notes.cc retained_files.cc set_aside.cc storage.cc
  node_dataplane.cc profiles.cc provisioner.cc quotas.cc region_access.cc region_memory.cc
  region_streams.cc regions.cc resource_manager.cc restore.cc settings.cc store.cc watch.cc)
target_sources(weft_resources PRIVATE
  parked_memory.cc region_drafts.cc region_handover.cc region_sync.cc region_timer.cc)
target_link_libraries(weft_resources
  PUBLIC weft_gateway weft_proto weft_text
  PRIVATE OpenSSL::Crypto PkgConfig::XXHASH spdlog::spdlog SQLite::SQLite3)
# Nothing here runs per message, and this halves its time to compile.
target_compile_options(weft_resources PRIVATE -O1)
