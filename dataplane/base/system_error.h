#pragma once

#include <cerrno>
#include <string_view>

#include "weft/status.h"

namespace weft {

// Returns a status such as "`what`: No such file or directory", with the nearest ErrorCode.
Status SystemError(std::string_view what, int error = errno);

}  // namespace weft
