#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft::text {

bool IsUtf8(std::string_view text);

// Makes text safe on a terminal and on one line of a log: control characters, invisible and
// direction-changing characters and invalid UTF-8 become escapes such as \n, \x1b and \u202e.
std::string Printable(std::string_view text);

// Makes text printable, puts it in double quotes and cuts it to suit an error message. A character
// that only looks right, such as a no-break space, is named after the quotes.
std::string Quote(std::string_view text);

// Removes what Quote put in an error message, for readers who may not see the input.
std::string WithoutQuotedText(std::string_view message);

// Returns what to say after "unknown key X: ": the nearest of `known`, or all if none is near.
std::string Suggest(std::string_view word, std::span<const std::string> known);

}  // namespace weft::text
