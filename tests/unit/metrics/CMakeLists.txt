weft_test(metrics_test SOURCES endpoint_ledger_test.cc latency_series_test.cc
  LIBRARIES weft_library weft_metrics)
