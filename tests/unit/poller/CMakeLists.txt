weft_test(poller_test SOURCES copy_test.cc relay_test.cc LIBRARIES weft_poller)
target_sources(poller_test PRIVATE atomic_test.cc)

# The model comes before libibverbs, and so takes its place.
weft_test(lease_test SOURCES lease_test.cc LIBRARIES weft-efa-model weft_poller)
target_link_options(lease_test PRIVATE LINKER:--no-as-needed)
