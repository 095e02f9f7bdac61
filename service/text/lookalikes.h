// Characters that pass for YAML's own spaces, quotes and dashes, or cannot be seen at all. Web
// pages, chats and word processors put them into what is copied from them.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft::text {

struct Lookalike {
  // Joiners are invisible too, but some scripts and emoji need them between letters.
  enum class Kind : uint8_t { kSpace, kInvisible, kJoiner, kQuote, kDash, kPunctuation };

  std::string_view text;  // In UTF-8.
  Kind kind;
  const char* name;  // "a no-break space (U+00A0)"

  // Says what to do about it, as in "type a plain space in its place".
  const char* remedy() const;
};

// Returns the first lookalike in `text`, or null.
const Lookalike* FindLookalike(std::string_view text);

// Returns the first lookalike that stands where YAML's syntax would in a value without quotes, or
// null. Those in the middle of prose are the writer's own.
const Lookalike* FindLookalikeOfSyntax(std::string_view plain_value);

}  // namespace weft::text
