find_package(Boost REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

add_library(weft_text STATIC
  emit.cc entry_file.cc host_port.cc lookalikes.cc pod_name.cc quantity.cc quote.cc
  small_file.cc yaml.cc)
target_link_libraries(weft_text
  PUBLIC weft_base absl::status absl::statusor absl::strings absl::str_format
  PRIVATE yaml-cpp absl::time Boost::headers nlohmann_json::nlohmann_json)
