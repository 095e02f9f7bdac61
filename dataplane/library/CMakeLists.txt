weft_sources(sources wait buffers channel mover core messages rma endpoint)
add_library(weft_library STATIC ${sources})
target_link_libraries(weft_library PUBLIC weft_shared)
set_target_properties(weft_library PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO})

# The library's code, for libweft.so and for the libfabric provider, which carries its own copy.
weft_sources(sources client)
add_library(weft_client OBJECT ${sources})
target_link_libraries(weft_client PRIVATE weft_library)
target_include_directories(weft_client PUBLIC ${PROJECT_SOURCE_DIR}/api/include)
target_compile_options(weft_client PRIVATE -fno-semantic-interposition)
# Across files, GCC 12 takes the move of a long string for an overflow of a short one's buffer.
target_link_options(weft_client INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
set_target_properties(weft_client PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO})

add_library(weft SHARED)
target_link_libraries(weft PRIVATE weft_client)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include>)
target_compile_features(weft PUBLIC cxx_std_20)
# The map hides what the standard library's templates would export. The library's thread and fork
# handlers must not be unloaded under a running program.
target_link_options(weft PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/client/exports.map LINKER:-z,nodelete)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
  INTERPROCEDURAL_OPTIMIZATION ${WEFT_LTO}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/client/exports.map)
