# Assembles the package in build/python/weft. setup.py makes a wheel of the component "python".

# Debian's interpreter is the one that sees Debian's NumPy and gRPC.
set(Python3_ROOT_DIR /usr CACHE PATH "Where to look for Python first")
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_path(PYBIND11_INCLUDE_DIR pybind11/pybind11.h REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_PYTHON_PLUGIN grpc_python_plugin REQUIRED)
find_program(MYPY_PLUGIN protoc-gen-mypy REQUIRED)
find_program(MYPY_GRPC_PLUGIN protoc-gen-mypy_grpc REQUIRED)

set(site ${PROJECT_BINARY_DIR}/python)
set(package ${site}/weft)
file(MAKE_DIRECTORY ${package}/v1)
file(CONFIGURE OUTPUT ${package}/v1/__init__.py
  CONTENT "\"\"\"The messages and stubs of the gateway's gRPC API.\"\"\"\n")

# Links, so that an edit needs no build.
file(GLOB sources CONFIGURE_DEPENDS weft/*.py weft/*.pyi weft/py.typed)
file(GLOB old_links ${package}/*.py ${package}/*.pyi)
foreach(link ${old_links})
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  if(NOT EXISTS ${package}/${name})
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endif()
endforeach()

set(proto_root ${PROJECT_SOURCE_DIR}/api/proto)
set(protos ${proto_root}/weft/v1/gateway.proto ${proto_root}/weft/v1/resources.proto)
set(stubs gateway_pb2.py gateway_pb2.pyi gateway_pb2_grpc.py gateway_pb2_grpc.pyi
  resources_pb2.py resources_pb2.pyi)
list(TRANSFORM stubs PREPEND ${package}/v1/)
add_custom_command(
  OUTPUT ${stubs}
  COMMAND ${PROTOC} -I${proto_root} --python_out=${site}
          --plugin=protoc-gen-mypy=${MYPY_PLUGIN} --mypy_out=quiet:${site} ${protos}
  COMMAND ${PROTOC} -I${proto_root}
          --plugin=protoc-gen-grpc=${GRPC_PYTHON_PLUGIN} --grpc_out=${site}
          --plugin=protoc-gen-mypy_grpc=${MYPY_GRPC_PLUGIN} --mypy_grpc_out=quiet:${site}
          ${proto_root}/weft/v1/gateway.proto
  DEPENDS ${protos}
  COMMENT "Generating Python from the protos"
  VERBATIM)
add_custom_target(weft-python-stubs DEPENDS ${stubs})

Python3_add_library(weft-python MODULE WITH_SOABI
  native/calls.cc native/module.cc native/posted.cc native/values.cc)
add_dependencies(weft-python weft-python-stubs)
target_include_directories(weft-python PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(weft-python SYSTEM PRIVATE ${PYBIND11_INCLUDE_DIR})
target_compile_definitions(weft-python PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft-python PRIVATE weft)
set_target_properties(weft-python PROPERTIES OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS weft-python LIBRARY DESTINATION weft ${in_wheel})
# A wheel cannot hold links, so the library goes under the name that the module asks for.
install(PROGRAMS $<TARGET_FILE:weft> DESTINATION weft RENAME $<TARGET_SONAME_FILE_NAME:weft>
  ${in_wheel})
install(FILES ${sources} DESTINATION weft ${in_wheel})
install(FILES ${stubs} ${package}/v1/__init__.py DESTINATION weft/v1 ${in_wheel})
