#include "service/text/lookalikes.h"

#include <cstddef>

namespace weft::text {
namespace {

using enum Lookalike::Kind;

constexpr Lookalike kLookalikes[] = {
    {"\u00a0", kSpace, "a no-break space (U+00A0)"},
    {"\u2002", kSpace, "an en space (U+2002)"},
    {"\u2003", kSpace, "an em space (U+2003)"},
    {"\u2007", kSpace, "a figure space (U+2007)"},
    {"\u2009", kSpace, "a thin space (U+2009)"},
    {"\u200a", kSpace, "a hair space (U+200A)"},
    {"\u2028", kSpace, "a line separator (U+2028)"},
    {"\u202f", kSpace, "a narrow no-break space (U+202F)"},
    {"\u3000", kSpace, "an ideographic space (U+3000)"},
    {"\u00ad", kInvisible, "a soft hyphen (U+00AD)"},
    {"\u200b", kInvisible, "a zero-width space (U+200B)"},
    {"\u2060", kInvisible, "a zero-width word joiner (U+2060)"},
    {"\ufeff", kInvisible, "a zero-width no-break space (U+FEFF)"},
    {"\u200c", kJoiner, "a zero-width non-joiner (U+200C)"},
    {"\u200d", kJoiner, "a zero-width joiner (U+200D)"},
    {"\u200e", kJoiner, "a zero-width direction mark (U+200E)"},
    {"\u200f", kJoiner, "a zero-width direction mark (U+200F)"},
    {"\u2018", kQuote, "a curly quote (U+2018)"},
    {"\u2019", kQuote, "a curly quote (U+2019)"},
    {"\u201c", kQuote, "a curly quote (U+201C)"},
    {"\u201d", kQuote, "a curly quote (U+201D)"},
    {"\u201e", kQuote, "a curly quote (U+201E)"},
    {"\u2010", kDash, "a typographic hyphen (U+2010)"},
    {"\u2011", kDash, "a no-break hyphen (U+2011)"},
    {"\u2013", kDash, "an en dash (U+2013)"},
    {"\u2014", kDash, "an em dash (U+2014)"},
    {"\u2022", kDash, "a bullet (U+2022)"},
    {"\u2212", kDash, "a minus sign (U+2212)"},
    {"\uff0c", kPunctuation, "a full-width comma (U+FF0C)"},
    {"\uff1a", kPunctuation, "a full-width colon (U+FF1A)"},
};

const Lookalike* LookalikeAt(std::string_view text, size_t position) {
  if ((text[position] & 0xc0) != 0xc0) return nullptr;
  for (const Lookalike& each : kLookalikes) {
    if (text.substr(position).starts_with(each.text)) return &each;
  }
  return nullptr;
}

bool StandsForSyntax(Lookalike::Kind kind, std::string_view before, std::string_view after) {
  if (before.empty() || kind == kInvisible) return true;
  if (kind != kSpace && kind != kJoiner) return false;
  return after.empty() || after.starts_with('#') || before.ends_with(':') || before == "-";
}

}  // namespace

const char* Lookalike::remedy() const {
  switch (kind) {
    case kSpace:
      return "type a plain space in its place";
    case kInvisible:
    case kJoiner:
      return "delete it";
    case kQuote:
      return "type a straight quote in its place";
    case kDash:
      return "type a plain - in its place";
    case kPunctuation:
      break;
  }
  return "type the ASCII one in its place";
}

const Lookalike* FindLookalike(std::string_view text) {
  for (size_t position = 0; position < text.size(); ++position) {
    if (const Lookalike* found = LookalikeAt(text, position)) return found;
  }
  return nullptr;
}

const Lookalike* FindLookalikeOfSyntax(std::string_view plain_value) {
  for (size_t position = 0; position < plain_value.size(); ++position) {
    const Lookalike* found = LookalikeAt(plain_value, position);
    if (found != nullptr && StandsForSyntax(found->kind, plain_value.substr(0, position),
                                            plain_value.substr(position + found->text.size()))) {
      return found;
    }
  }
  return nullptr;
}

}  // namespace weft::text
