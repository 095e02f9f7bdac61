#pragma once

#include <sstream>
#include <string>

namespace weft {

// Joins values into a message. libweft has this in place of abseil, which it does not link.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

}  // namespace weft
