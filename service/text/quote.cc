#include "service/text/quote.h"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "service/text/lookalikes.h"

namespace weft::text {
namespace {

namespace utf = boost::locale::utf;

constexpr size_t kQuotedBytesMax = 120;

// Removes one character from `text`, or one byte if it does not begin with valid UTF-8.
std::optional<char32_t> TakeCharacter(std::string_view& text) {
  const char* next = text.data();
  const char32_t code = utf::utf_traits<char>::decode(next, text.data() + text.size());
  const bool is_valid = code != utf::illegal && code != utf::incomplete;
  text.remove_prefix(is_valid ? next - text.data() : 1);
  return is_valid ? std::optional(code) : std::nullopt;
}

bool IsInvisible(char32_t code) {
  return (code >= 0x80 && code <= 0xa0) || code == 0x61c || (code >= 0x200b && code <= 0x200f) ||
         (code >= 0x2028 && code <= 0x202f) || (code >= 0x2060 && code <= 0x2069) || code == 0xfeff;
}

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < to.size(); ++i) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(to[i]);
      const size_t best = std::min({row[i] + 1, row[i + 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[i + 1], best);
    }
  }
  return row.back();
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    if (!TakeCharacter(text)) return false;
  }
  return true;
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const char* start = text.data();
    const char32_t code = TakeCharacter(text).value_or(0);
    if (code == '\n') {
      out += "\\n";
    } else if (code == '\t') {
      out += "\\t";
    } else if (code < 0x20 || code == 0x7f) {
      absl::StrAppendFormat(&out, "\\x%02x", static_cast<unsigned char>(*start));
    } else if (IsInvisible(code)) {
      absl::StrAppendFormat(&out, "\\u%04x", static_cast<uint32_t>(code));
    } else {
      out.append(start, text.data());
    }
  }
  return out;
}

std::string Quote(std::string_view text) {
  const std::string escaped = absl::StrReplaceAll(std::string(text.substr(0, kQuotedBytesMax)),
                                                  {{"\\", "\\\\"}, {"\"", "\\\""}});
  const Lookalike* odd = FindLookalike(text.substr(0, kQuotedBytesMax));
  return absl::StrCat("\"", Printable(escaped), text.size() > kQuotedBytesMax ? "\"..." : "\"",
                      odd == nullptr ? "" : absl::StrCat(" [with ", odd->name, "]"));
}

std::string WithoutQuotedText(std::string_view message) {
  std::string out;
  bool quoted = false;
  for (size_t i = 0; i < message.size(); ++i) {
    if (message[i] == '"') {
      out += quoted ? "\"" : "\"...";
      quoted = !quoted;
    } else if (!quoted) {
      out += message[i];
    } else if (message[i] == '\\') {
      ++i;
    }
  }
  return out;
}

std::string Suggest(std::string_view word, std::span<const std::string> known) {
  word = word.substr(0, kQuotedBytesMax);
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string& candidate : known) {
    const size_t distance = EditDistance(word, candidate);
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  if (nearest != nullptr) return absl::StrCat("did you mean ", Quote(*nearest), "?");
  return absl::StrCat("use one of ", absl::StrJoin(known, ", "));
}

}  // namespace weft::text
