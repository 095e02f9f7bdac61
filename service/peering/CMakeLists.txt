find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

add_library(weft_peering STATIC
  dialler.cc offers.cc peer_client.cc peer_policy.cc peering.cc peering_service.cc proof.cc)
target_link_libraries(weft_peering
  PUBLIC weft_calls weft_gateway weft_resources weft_security absl::status absl::statusor
  PRIVATE weft_grpc weft_text absl::strings OpenSSL::Crypto spdlog::spdlog)
