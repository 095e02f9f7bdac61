# What `cmake --install` installs, in the components programs, library and development.
include(CMakePackageConfigHelpers)

# libfabric looks for providers in its own library directory, whatever ours is.
pkg_get_variable(libfabric_prefix libfabric prefix)
pkg_get_variable(libfabric_libdir libfabric libdir)
cmake_path(RELATIVE_PATH libfabric_libdir BASE_DIRECTORY ${libfabric_prefix})
set(WEFT_INSTALL_PROVIDERDIR ${libfabric_libdir}/libfabric CACHE STRING
  "Where the libfabric provider is installed: absolute, or relative to the prefix")

install(TARGETS weft EXPORT Weft
  LIBRARY COMPONENT library NAMELINK_COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS weft-fi LIBRARY DESTINATION ${WEFT_INSTALL_PROVIDERDIR} COMPONENT library)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/api/include/weft TYPE INCLUDE COMPONENT development)
# Beside the headers, as protobuf's own are, so that protoc needs one import path.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/api/proto/weft TYPE INCLUDE COMPONENT development)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Weft)
install(EXPORT Weft NAMESPACE Weft:: FILE WeftTargets.cmake DESTINATION ${cmake_dir}
  COMPONENT development)
# The major version is also the soname's.
write_basic_package_version_file(WeftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES WeftConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/WeftConfigVersion.cmake
  DESTINATION ${cmake_dir} COMPONENT development)

# The file finds the prefix from its own place, so that the tree can be moved.
file(RELATIVE_PATH pc_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_prefix ${pc_prefix})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(weft.pc.in weft.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT development)

if(NOT WEFT_DATAPLANE_ONLY)
  install(TARGETS weftd weftctl COMPONENT programs)
  include(deb.cmake)
endif()
