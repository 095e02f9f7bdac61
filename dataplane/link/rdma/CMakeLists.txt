pkg_check_modules(RDMA_CORE REQUIRED IMPORTED_TARGET GLOBAL libefa libibverbs)

weft_sources(sources .)
add_library(weft_rdma STATIC ${sources})
target_link_libraries(weft_rdma PUBLIC weft_executor weft_link PRIVATE PkgConfig::RDMA_CORE)
