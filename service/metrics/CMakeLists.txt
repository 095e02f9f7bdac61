pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
find_package(Boost REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

add_library(weft_metrics STATIC
  collector.cc dataplane_series.cc desired_state_series.cc device_series.cc endpoint_ledger.cc
  exposition.cc http_server.cc latency_series.cc pages.cc share_series.cc
  round_trip_series.cc storage_series.cc
  shared_resource_series.cc tenant_series.cc)
target_link_libraries(weft_metrics
  PUBLIC weft_base absl::statusor PkgConfig::PROMETHEUS
  PRIVATE weft_attach weft_devices weft_gateway weft_reconciler weft_resources weft_security
          weft_doctor weft_text Boost::headers OpenSSL::SSL spdlog::spdlog)
# Beast is slow to optimise, and serves a few requests a second.
set_source_files_properties(http_server.cc PROPERTIES COMPILE_OPTIONS -O0)
