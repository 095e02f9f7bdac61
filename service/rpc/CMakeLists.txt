find_package(Protobuf REQUIRED)
find_package(spdlog REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto
  PATH_SUFFIXES share/grpc-proto PATHS ${CMAKE_SYSTEM_PREFIX_PATH} REQUIRED)

set(health ${CMAKE_CURRENT_BINARY_DIR}/grpc/health/v1/health.pb)
add_custom_command(
  OUTPUT ${health}.cc ${health}.h
  COMMAND protobuf::protoc -I${GRPC_PROTO_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          grpc/health/v1/health.proto
  COMMENT "Generating C++ from health.proto"
  VERBATIM)
set_source_files_properties(${health}.cc PROPERTIES COMPILE_OPTIONS -w)
# The lint needs the header without the library.
add_custom_target(weft_health_proto DEPENDS ${health}.h)

add_library(weft_rpc STATIC
  authentication.cc devices.cc gatekeeper.cc gateway_service.cc node_report.cc
  performance_service.cc permissions.cc rpc_server.cc storage_service.cc tcp_listener.cc
  ${health}.cc)
add_dependencies(weft_rpc weft_health_proto)
target_include_directories(weft_rpc SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(weft_rpc
  PUBLIC weft_benchmarks weft_devices weft_resources weft_security
  PRIVATE weft_doctor weft_reconciler weft_transfers weft_grpc ${GRPC_REFLECTION} spdlog::spdlog)
# Nothing here runs per message, and gRPC's templates are long to optimise.
target_compile_options(weft_rpc PRIVATE -O1)
