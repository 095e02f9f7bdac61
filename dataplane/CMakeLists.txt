# weft_sources(VARIABLE FOLDER...): the sources in those folders, so that a new file needs no entry.
function(weft_sources variable)
  list(TRANSFORM ARGN APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

add_subdirectory(base)

# What the library and the gateway have in common.
weft_sources(sources ring formats memory)
add_library(weft_shared STATIC ${sources})
target_link_libraries(weft_shared PUBLIC weft_base)

add_subdirectory(library)
add_subdirectory(link)
add_subdirectory(transport)
add_subdirectory(gateway)
