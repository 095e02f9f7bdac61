add_library(weft SHARED address_vector.cc attachment.cc domain.cc endpoint.cc gateway_socket.cc
  outlets.cc region.cc registration.cc)
target_link_libraries(weft PRIVATE weft_endpoint)
target_include_directories(weft PUBLIC ${PROJECT_SOURCE_DIR}/api/include)
target_compile_features(weft PUBLIC cxx_std_20)
# The map hides what the standard library's templates would export. The library's thread and fork
# handlers must not be unloaded under a running program.
target_link_options(weft PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
# Across files, GCC 12 takes the move of a long string for an overflow of a short one's buffer.
target_link_options(weft PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
  INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
