add_library(weft_efa_control STATIC control.cc network.cc)
target_include_directories(weft_efa_control PUBLIC ${PROJECT_SOURCE_DIR})

add_library(weft_efa_hosts STATIC as_host.cc)
target_link_libraries(weft_efa_hosts PUBLIC weft_efa_control)

add_executable(weft-efa-control control_main.cc)
target_link_libraries(weft-efa-control PRIVATE weft_efa_control)

add_library(weft-efa-model SHARED
  completion_queue.cc delivery.cc device.cc device_commands.cc device_memory.cc domain_commands.cc
  node.cc profile.cc queue_commands.cc queue_pair.cc receive_queue.cc sysfs.cc system_calls.cc
  wire.cc)
target_link_libraries(weft-efa-model PRIVATE weft_efa_control Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(weft-efa-model PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# A test that links it calls none of its functions by name.
target_link_options(weft-efa-model INTERFACE LINKER:--no-as-needed)
add_dependencies(weft-efa-model weft-efa-control)
