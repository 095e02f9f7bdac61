weft_test(bench_test SOURCES bench_test.cc LIBRARIES weft_benchmarks)
