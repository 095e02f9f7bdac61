find_package(CLI11 REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_weftctl STATIC
  backup.cc backup_file.cc set_aside.cc
  apply.cc command_line.cc completion.cc console.cc contexts.cc copy.cc detach.cc doctor.cc
  exit_code.cc fleet.cc fleet_output.cc formats.cc
  gateway_client.cc inputs.cc node.cc output.cc performance.cc
  region_bytes.cc resource_client.cc resource_commands.cc top.cc trial_certs.cc)
target_link_libraries(weft_weftctl
  PUBLIC weft_manifest weft_security weft_text weft_proto
  PRIVATE PkgConfig::GRPC PkgConfig::XXHASH CLI11::CLI11 absl::cord absl::time)
# Only the libraries touch a region's bytes, so optimising this code would just slow the build.
target_compile_options(weft_weftctl PRIVATE -O0)
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

add_executable(weftctl main.cc)
target_link_libraries(weftctl PRIVATE weft_weftctl)
