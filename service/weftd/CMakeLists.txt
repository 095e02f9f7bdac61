find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)

add_executable(weftd
  command_line.cc directories.cc expiry.cc file_checks.cc gateway.cc hand_over.cc health_checks.cc
  host.cc log.cc main.cc own_address.cc plugin_mode.cc service_manager.cc settings.cc
  thread_room.cc)
target_compile_definitions(weftd PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weftd PRIVATE
  weft_attach weft_doctor weft_grpc weft_kubelet weft_metrics weft_peering weft_gateway
  weft_reconciler weft_resources weft_rpc weft_security weft_text weft_transfers
  CLI11::CLI11 spdlog::spdlog yaml-cpp)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(command_line.cc plugin_mode.cc PROPERTIES COMPILE_OPTIONS -O0)
