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

  // What to do about it, as in "type a plain space in its place".
  const char* remedy() const;
};

// The first one in `text`, or null.
const Lookalike* FindLookalike(std::string_view text);

// The first one that stands where YAML's syntax would, in a value that has no quotes. Those in the
// middle of prose are the writer's own. Null if there is none.
const Lookalike* FindLookalikeOfSyntax(std::string_view plain_value);

}  // namespace weft::text
