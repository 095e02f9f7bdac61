# Resources as operators write and read them, for weftctl and for the gateway's reconciler.
add_library(weft_manifest STATIC
  access.cc fields.cc kinds.cc manifest.cc new_file.cc plan.cc tree.cc)
target_link_libraries(weft_manifest PUBLIC weft_proto weft_text PRIVATE absl::time)
# Nothing here runs per message.
target_compile_options(weft_manifest PRIVATE -O0)
