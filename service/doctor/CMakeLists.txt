find_package(spdlog REQUIRED)

add_library(weft_doctor STATIC
  doctor.cc health.cc host_checks.cc peer_checks.cc round_trips.cc traffic_checks.cc)
target_link_libraries(weft_doctor
  PUBLIC weft_devices weft_proto absl::statusor
  PRIVATE weft_peering weft_resources weft_text absl::strings spdlog::spdlog)
target_compile_options(weft_doctor PRIVATE -O0)
