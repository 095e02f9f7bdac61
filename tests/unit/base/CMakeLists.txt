weft_test(base_test SOURCES base_test.cc fair_share_test.cc LIBRARIES weft_base)
weft_test(executor_test SOURCES executor_test.cc exit_order_test.cc LIBRARIES weft_executor)
weft_test(idler_test SOURCES idler_test.cc LIBRARIES weft_base)
