find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(weft_resources STATIC ${sources})
target_link_libraries(weft_resources
  PUBLIC weft_gateway weft_proto weft_text
  PRIVATE OpenSSL::Crypto PkgConfig::XXHASH spdlog::spdlog SQLite::SQLite3)
# Nothing here runs per message, and this halves its time to compile.
target_compile_options(weft_resources PRIVATE -O1)
