# weftd looks for it in its own directory.
add_executable(weftd-bench loops.cc main.cc messenger.cc)
target_link_libraries(weftd-bench PRIVATE weft weft_base)
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(weftd-bench PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
install(TARGETS weftd-bench COMPONENT programs)
