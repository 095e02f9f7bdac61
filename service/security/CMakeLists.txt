find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

add_library(weft_security STATIC
  access_list.cc allow_list.cc audit_log.cc credentials.cc evidence.cc fingerprints.cc
  tls_identity.cc trial_authority.cc)
target_link_libraries(weft_security
  PUBLIC weft_text
  PRIVATE OpenSSL::Crypto absl::time nlohmann_json::nlohmann_json spdlog::spdlog)
# Nothing here runs per message.
target_compile_options(weft_security PRIVATE -O1)
