find_package(spdlog REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_transfers STATIC
  local_region_work.cc region_scan.cc transfer.cc transfer_checksums.cc transfer_end.cc
  transfer_records.cc transfer_runner.cc transfer_starter.cc)
target_link_libraries(weft_transfers
  PUBLIC weft_peering PkgConfig::XXHASH
  PRIVATE absl::strings absl::str_format spdlog::spdlog)
