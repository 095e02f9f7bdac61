add_library(weft_calls STATIC completions.cc job_server.cc job_service.cc)
target_link_libraries(weft_calls PUBLIC weft_executor PRIVATE weft_grpc)
