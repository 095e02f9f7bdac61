# One folder of tests for each folder of the product.
if(NOT WEFT_DATAPLANE_ONLY)
  add_subdirectory(text)
  add_subdirectory(weftctl)
endif()
add_subdirectory(link)
add_subdirectory(transport)
