# weft_proto holds the messages and weft_grpc the stubs, so that most code never sees gRPC.
find_package(Protobuf REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

file(GLOB protos CONFIGURE_DEPENDS weft/v1/*.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR})
foreach(proto ${protos})
  cmake_path(GET proto STEM stem)
  set(base ${generated}/weft/v1/${stem})
  set(outputs ${base}.pb.cc ${base}.pb.h)
  set(grpc_flags "")
  list(APPEND message_sources ${base}.pb.cc)
  file(STRINGS ${proto} services REGEX "^service ")
  if(services)
    list(APPEND outputs ${base}.grpc.pb.cc ${base}.grpc.pb.h)
    set(grpc_flags --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
    list(APPEND stub_sources ${base}.grpc.pb.cc)
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} ${grpc_flags}
            ${proto}
    DEPENDS ${proto}
    COMMENT "Generating C++ from ${stem}.proto"
    VERBATIM)
endforeach()

add_library(weft_proto STATIC ${message_sources})
target_include_directories(weft_proto SYSTEM PUBLIC ${generated})
target_link_libraries(weft_proto PUBLIC protobuf::libprotobuf)

add_library(weft_grpc STATIC ${stub_sources})
target_link_libraries(weft_grpc PUBLIC weft_proto PkgConfig::GRPC)

# Generated code is long to optimise, and its hot loops are in the libraries anyway.
target_compile_options(weft_proto PRIVATE -O0 -w)
target_compile_options(weft_grpc PRIVATE -O0 -w)
