find_package(spdlog REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_reconciler STATIC
  admission.cc applied_file.cc check.cc declarations.cc fabric_keeper.cc managed_resources.cc
  manifest_directory.cc pruning.cc reconciler.cc region_maker.cc revision.cc)
target_link_libraries(weft_reconciler
  PUBLIC weft_proto
  PRIVATE weft_manifest weft_resources weft_security weft_text PkgConfig::XXHASH spdlog::spdlog)
# Nothing here runs per message.
target_compile_options(weft_reconciler PRIVATE -O1)
