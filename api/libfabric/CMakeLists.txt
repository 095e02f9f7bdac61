pkg_check_modules(LIBFABRIC REQUIRED IMPORTED_TARGET libfabric)

add_library(weft-fi MODULE
  address.cc address_table.cc atomics.cc blocking_read.cc completion_queue.cc connection.cc
  counter.cc domain.cc endpoint.cc errors.cc event_queue.cc fabric.cc idle.cc info.cc listener.cc
  memory_region.cc messages.cc poll_set.cc provider.cc rma.cc wait.cc)
target_include_directories(weft-fi PRIVATE ${PROJECT_SOURCE_DIR})
# With the library inside it, it is one file to deploy, and a message crosses no boundary.
target_link_libraries(weft-fi PRIVATE weft_client PkgConfig::LIBFABRIC Threads::Threads)
target_compile_options(weft-fi PRIVATE -fno-plt)
# libfabric unloads its providers at exit, when other threads may still be inside them.
target_link_options(weft-fi PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(weft-fi PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_source_files_properties(provider.cc PROPERTIES COMPILE_DEFINITIONS
  "WEFT_VERSION_MAJOR=${PROJECT_VERSION_MAJOR};WEFT_VERSION_MINOR=${PROJECT_VERSION_MINOR}")
