# For find_package(Weft). Defines Weft::weft, the client library, which needs no other package.
include("${CMAKE_CURRENT_LIST_DIR}/WeftTargets.cmake")
