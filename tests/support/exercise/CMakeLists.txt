add_executable(weft-exercise
  atomics.cc backlogs.cc departures.cc lending.cc main.cc messages.cc pattern.cc regions.cc
  reporter.cc session.cc)
target_include_directories(weft-exercise PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft-exercise PRIVATE weft absl::flags absl::flags_parse absl::str_format)
