add_library(weft_base STATIC
  cpus.cc fork.cc idler.cc ip_port.cc memory.cc random.cc shared_clock.cc small_thread.cc
  system_error.cc thread.cc unique_fd.cc unix_socket.cc warning.cc)
target_include_directories(weft_base PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/api/include)
target_link_libraries(weft_base PUBLIC Threads::Threads)

# For the gateway alone.
add_library(weft_executor STATIC
  bus_guard.cc executor.cc exit_order.cc fiber.cc job_group.cc waiting.cc)
target_link_libraries(weft_executor PUBLIC weft_base)
