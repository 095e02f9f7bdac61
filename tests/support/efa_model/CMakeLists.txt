add_library(weft_efa_control STATIC control.cc network.cc)
target_include_directories(weft_efa_control PUBLIC ${PROJECT_SOURCE_DIR})

add_executable(weft-efa-control control_main.cc)
target_link_libraries(weft-efa-control PRIVATE weft_efa_control)

add_library(weft-efa-model SHARED
  cq_verbs.cc delivery.cc device_verbs.cc domain_verbs.cc node.cc post_verbs.cc profile.cc
  qp_verbs.cc receive_queue.cc sysfs.cc wire.cc)
target_link_libraries(weft-efa-model PRIVATE weft_efa_control Threads::Threads)
# The verbs headers treat ibv_cq and ibv_cq_ex as one object.
target_compile_options(weft-efa-model PRIVATE -fno-strict-aliasing)
set_target_properties(weft-efa-model PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(weft-efa-model weft-efa-control)
