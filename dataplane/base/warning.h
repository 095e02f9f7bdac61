#pragma once

#include <string_view>

namespace weft {

// Writes "weft: `text`" as a line of the program's standard error, if that takes it at once. It
// raises no signal, even where the reader has gone or the file is at its limit.
void WarnProgram(std::string_view text);

}  // namespace weft
