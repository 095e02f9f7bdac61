# The network and its nodes are optimised: they move and check every byte.
add_library(weft_simulation STATIC simulated_link.cc simulation.cc)
target_link_libraries(weft_simulation PUBLIC weft_transport)

weft_test(simulation_test SOURCES simulation_test.cc LIBRARIES weft_simulation)
weft_test(neighbours_test SOURCES neighbours_test.cc dumbbell.cc LIBRARIES weft_simulation)

# Sanitizers want the clock, and to be told of each change of stack.
if(NOT WEFT_SANITIZE)
  add_subdirectory(nodes)
  add_subdirectory(crossings)
  add_subdirectory(shares)
endif()
