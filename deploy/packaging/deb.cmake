# The Debian package that `./dev package` builds: the other components, and "system", which only a
# package installs.
set(in_package COMPONENT system EXCLUDE_FROM_ALL)
install(FILES weftd.service DESTINATION lib/systemd/system ${in_package})
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME weft.conf ${in_package})
install(FILES tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME weft.conf ${in_package})
install(FILES weftd.yaml DESTINATION /etc/weft ${in_package})
install(FILES resources.yaml DESTINATION /etc/weft/manifests ${in_package})
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md DESTINATION share/doc/weft ${in_package})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION share/doc/weft ${in_package})

function(install_completion shell directory name)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name})
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:weftctl>]] completion ${shell}
    OUTPUT_FILE [[${script}]] COMMAND_ERROR_IS_FATAL ANY)" ${in_package})
  install(FILES ${script} DESTINATION ${directory} ${in_package})
endfunction()
install_completion(bash share/bash-completion/completions weftctl)
install_completion(zsh share/zsh/vendor-completions _weftctl)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_CONTACT "Weft maintainers <root@localhost>" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "fabric gateway for messages, remote memory and atomics")
set(CPACK_PACKAGE_DESCRIPTION
  "The gateway weftd as a systemd service, its command line weftctl, the client
library with its headers, and the libfabric provider.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/dist)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/open_modes.cmake)

set(CPACK_COMPONENTS_ALL programs library development system)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEB_COMPONENT_INSTALL ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# To these, dpkg-shlibdeps adds the libraries.
set(CPACK_DEBIAN_PACKAGE_DEPENDS
  "init-system-helpers (>= 1.52), systemd | systemd-sysusers, systemd | systemd-tmpfiles")
# Its udev rules open the RDMA devices to users other than root.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS rdma-core)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
