#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft::text {

bool IsUtf8(std::string_view text);

// Makes text safe on a terminal and on one line of a log: control characters, invisible and
// direction-changing characters and invalid UTF-8 become escapes such as \n, \x1b and \u202e.
std::string Printable(std::string_view text);

// Printable, in double quotes and cut to a length that suits an error message. A character
// that only looks right, such as a no-break space, is named after the quotes.
std::string Quote(std::string_view text);

// An error message without what Quote put in it, for readers who may not see the input.
std::string WithoutQuotedText(std::string_view message);

// What to say after "unknown key X: ": the nearest of `known` if one is near, or else all of them.
std::string Suggest(std::string_view word, std::span<const std::string> known);

}  // namespace weft::text
