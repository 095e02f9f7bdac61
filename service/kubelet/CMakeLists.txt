find_package(Protobuf REQUIRED)
find_package(spdlog REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(stem v1/pod_resources v1beta1/device_plugin)
  set(proto ${CMAKE_CURRENT_SOURCE_DIR}/proto/${stem}.proto)
  set(base ${generated}/${stem})
  add_custom_command(
    OUTPUT ${base}.pb.cc ${base}.pb.h ${base}.grpc.pb.cc ${base}.grpc.pb.h
    COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR}/proto --cpp_out=${generated}
            --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${proto}
    DEPENDS ${proto}
    COMMENT "Generating C++ from ${stem}.proto"
    VERBATIM)
  list(APPEND kubelet_stubs ${base}.pb.cc ${base}.grpc.pb.cc)
endforeach()
set_source_files_properties(${kubelet_stubs} PROPERTIES COMPILE_OPTIONS "-O0;-w")

add_library(weft_kubelet STATIC
  allocations.cc device_plugin.cc kubelet_api.cc pod_directory.cc ${kubelet_stubs})
target_include_directories(weft_kubelet SYSTEM PRIVATE ${generated})
target_link_libraries(weft_kubelet
  PUBLIC weft_base absl::statusor
  PRIVATE weft_text protobuf::libprotobuf PkgConfig::GRPC spdlog::spdlog)
