pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

weft_test(peering_test
  SOURCES peering_test.cc
  LIBRARIES weft_transfers weft_grpc PkgConfig::XXHASH)
