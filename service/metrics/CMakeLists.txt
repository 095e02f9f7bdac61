pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)

add_library(weft_metrics STATIC
  collector.cc dataplane_series.cc desired_state_series.cc device_series.cc endpoint_ledger.cc
  exposition.cc http_server.cc latency_series.cc share_series.cc tenant_series.cc)
target_link_libraries(weft_metrics
  PUBLIC weft_base absl::statusor PkgConfig::PROMETHEUS
  PRIVATE weft_attach weft_devices weft_poller weft_reconciler weft_resources weft_security
          weft_text ${CIVETWEB_LIBRARY})
