# Cross-compiles for arm64, and runs the tests under qemu-user: ./dev test arm64.
# WEFT_ARM64_ROOT names the directory into which Debian's arm64 libraries were unpacked.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(triplet aarch64-linux-gnu)
set(CMAKE_C_COMPILER ${triplet}-gcc)
set(CMAKE_CXX_COMPILER ${triplet}-g++)

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WEFT_ARM64_ROOT)
set(CMAKE_FIND_ROOT_PATH ${WEFT_ARM64_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${WEFT_ARM64_ROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${WEFT_ARM64_ROOT}/usr/lib/${triplet}/pkgconfig)
set(CMAKE_CXX_FLAGS_INIT "-isystem ${WEFT_ARM64_ROOT}/usr/include/${triplet}")

# Many arm64 kernels have pages of 64 KiB.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/${triplet} -p 65536)
