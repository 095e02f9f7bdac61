#include "service/text/quantity.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

using Wide = unsigned __int128;

constexpr std::string_view kPrefixes = "kmgtpe";
constexpr uint64_t kSizeMax = std::numeric_limits<int64_t>::max();
// With this many, the digits times the largest unit still fit in 128 bits.
constexpr size_t kDigitsMax = 20;
constexpr std::string_view kNumerals = "0123456789.";
// Links are named by their gigabits, as in "25G".
constexpr std::array<std::string_view, 8> kLinkSpeeds = {"10",  "25",  "40",  "50",
                                                         "100", "200", "400", "800"};

struct TimeUnit {
  absl::Duration length;
  const char* spellings;
};
constexpr TimeUnit kTimeUnits[] = {
    {absl::Nanoseconds(1), "ns nsec nsecs nano nanos nanosecond nanoseconds"},
    {absl::Microseconds(1), "us \u00b5s \u03bcs usec usecs micro micros microsecond microseconds"},
    {absl::Milliseconds(1), "ms msec msecs milli millis millisecond milliseconds"},
    {absl::Seconds(1), "s sec secs second seconds"},
    {absl::Minutes(1), "m min mins minute minutes"},
    {absl::Hours(1), "h hr hrs hour hours"}};

uint64_t Power(uint64_t base, size_t exponent) {
  uint64_t result = 1;
  while (exponent-- > 0) result *= base;
  return result;
}

std::string Lower(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::optional<uint64_t> BytesPerUnit(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t prefix = kPrefixes.find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit.empty() || unit == "b") return Power(1000, prefix + 1);
  if (unit == "i" || unit == "ib") return Power(1024, prefix + 1);
  return std::nullopt;
}

absl::Status BadSize(std::string_view text, const char* why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not a size: ", why));
}

// Splits "25 Gb/s" into "25" and "Gb/s".
std::pair<std::string, std::string> SplitUnit(std::string_view text) {
  const std::string whole(absl::StripAsciiWhitespace({text.data(), text.size()}));
  const size_t end = std::min(whole.find_first_not_of(kNumerals), whole.size());
  return {whole.substr(0, end), std::string(absl::StripAsciiWhitespace(whole.substr(end)))};
}

// Removes the suffix, in upper or lower case, and returns whether it was there.
bool CutSuffix(std::string& text, const char* suffix) {
  if (!absl::EndsWithIgnoreCase(text, suffix)) return false;
  text.resize(text.size() - std::strlen(suffix));
  return true;
}

absl::Status BitsOrBytes(std::string_view text, const std::string& number,
                         const std::string& prefix) {
  const std::string amount =
      number + absl::StrReplaceAll(absl::AsciiStrToUpper(prefix), {{"I", "i"}});
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " may be bits or bytes: do you mean ",
                                                 Printable(amount), "bit/s or ", Printable(amount),
                                                 "B/s?"));
}

std::optional<absl::Duration> LengthOfUnit(const std::string& word) {
  for (const TimeUnit& unit : kTimeUnits) {
    for (const absl::string_view spelling : absl::StrSplit(unit.spellings, ' ')) {
      if (spelling == word) return unit.length;
    }
  }
  return std::nullopt;
}

// Adds up the terms of "2m30s" or "2 mins 30 s". Abseil's parser reads no units in words.
std::optional<absl::Duration> SumOfTerms(std::string rest) {
  constexpr size_t kLongestText = 100;  // Each term copies the rest of the text.
  if (rest.empty() || rest.size() > kLongestText) return std::nullopt;
  absl::Duration sum;
  while (!rest.empty()) {
    const auto [number, tail] = SplitUnit(rest);
    const std::string word = tail.substr(0, tail.find_first_of("0123456789. "));
    const std::optional<absl::Duration> unit = LengthOfUnit(word);
    double count = 0;
    if (!unit || !absl::SimpleAtod(number, &count)) return std::nullopt;
    sum += count * *unit;
    rest = tail.substr(word.size());
  }
  return sum;
}

}  // namespace

absl::StatusOr<uint32_t> ParseCount(std::string_view text) {
  uint32_t count = 0;
  if (absl::SimpleAtoi(std::string(text), &count)) return count;
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a whole number from 0 to ", UINT32_MAX));
}

absl::StatusOr<std::vector<std::string>> SplitNumbers(std::string_view list) {
  std::vector<std::string> items = absl::StrSplit(std::string(list), ',');
  for (size_t i = 1; i < items.size(); ++i) {
    std::string_view item = items[i];
    if (!item.starts_with('0') || TakeDigits(item).size() != 3) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(list),
                     " is in doubt: is it one number or a list? Write numbers without commas or "
                     "leading zeros"));
  }
  return items;
}

absl::StatusOr<uint64_t> ParseSize(std::string_view text) {
  const std::string lower = Lower(text);
  std::string_view rest = lower;
  if (rest.starts_with('-')) return BadSize(text, "it cannot be negative");

  std::string digits(TakeDigits(rest));
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = TakeDigits(rest);
  }
  while (rest.starts_with(' ')) rest.remove_prefix(1);
  const std::optional<uint64_t> unit = BytesPerUnit(rest);
  if (!unit || (digits.empty() && fraction.empty())) {
    return BadSize(text, "write a number and an optional unit, such as 4096, 64KiB, 1.5Gi or 2GB");
  }

  while (fraction.ends_with('0')) fraction.remove_suffix(1);
  digits += fraction;
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.size() > kDigitsMax || fraction.size() > kDigitsMax) {
    return BadSize(text, "it has too many digits");
  }
  Wide bytes = 0;
  for (const char digit : digits) bytes = bytes * 10 + (digit - '0');
  bytes *= *unit;
  for (size_t place = 0; place < fraction.size(); ++place, bytes /= 10) {
    if (bytes % 10 != 0) return BadSize(text, "it is not a whole number of bytes");
  }
  if (bytes > kSizeMax) return BadSize(text, "it must be below 8EiB");
  return static_cast<uint64_t>(bytes);
}

std::string FormatSize(uint64_t bytes) {
  std::string best = absl::StrCat(bytes);
  uint64_t best_count = bytes;
  for (size_t i = 0; i < kPrefixes.size(); ++i) {
    for (const uint64_t base : {1024, 1000}) {
      const uint64_t unit = Power(base, i + 1);
      if (bytes % unit != 0 || bytes / unit >= best_count) continue;
      best_count = bytes / unit;
      best = absl::StrFormat("%d%c%s", best_count, absl::ascii_toupper(kPrefixes[i]),
                             base == 1024 ? "iB" : "B");
    }
  }
  return best;
}

std::string FormatApproximateSize(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1023.95 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, bytes, kUnits[unit]);
}

absl::StatusOr<uint64_t> ParseRate(std::string_view text) {
  const auto [number, unit] = SplitUnit(text);
  const std::string lower = Lower(unit);
  const bool names_a_link =
      (lower == "g" || unit == "gb") && std::ranges::find(kLinkSpeeds, number) != kLinkSpeeds.end();
  return names_a_link ? BitsOrBytes(text, number, "G") : ParseBytesPerSecond(text);
}

absl::StatusOr<uint64_t> ParseBytesPerSecond(std::string_view text) {
  auto [number, unit] = SplitUnit(text);
  const bool per_second = CutSuffix(unit, "/s") || CutSuffix(unit, "/sec");
  const bool abbreviated = !per_second && Lower(unit).ends_with("bps") && CutSuffix(unit, "ps");
  bool in_bits = CutSuffix(unit, "bit") || CutSuffix(unit, "bits");
  if (!in_bits && unit.ends_with('b')) {
    // Only the case of one letter tells bits from bytes, so it must be clear that it was chosen.
    const bool has_capital = absl::ascii_isupper(unit.front());
    in_bits = abbreviated || (per_second && has_capital);
    unit.pop_back();
    if (!in_bits && (per_second || (has_capital && unit.size() == 1))) {
      return BitsOrBytes(text, number, unit);
    }
  } else if (!in_bits && abbreviated && text.find("PS") != std::string_view::npos) {
    return BitsOrBytes(text, number, unit.substr(0, unit.size() - 1));
  }
  const absl::StatusOr<uint64_t> amount = ParseSize(number + unit);
  if (!amount.ok() || (in_bits && *amount > 0 && *amount < CHAR_BIT)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not a rate: write bytes or bits a second, such as 500MB/s or 25Gbit/s"));
  }
  return in_bits ? *amount / CHAR_BIT : *amount;
}

absl::StatusOr<std::chrono::nanoseconds> ParseDuration(std::string_view text) {
  const std::string lower = Lower(text);
  const std::optional<absl::Duration> duration =
      lower == "0" ? absl::ZeroDuration() : SumOfTerms(lower);
  if (!duration) {
    const bool is_bare = !lower.empty() && lower.find_first_not_of(kNumerals) == lower.npos;
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not a duration: ",
        is_bare ? absl::StrCat("do you mean ", lower, "ms, ", lower, "s or ", lower, "m?")
                : "write a number and a unit (ms, s, m or h), such as 500ms, 30s or 2m30s"));
  }
  // Leaves room to add the duration to a clock's reading.
  if (*duration > absl::Hours(24 * 365 * 100)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not a duration: it must be at most 100 years"));
  }
  return absl::ToChronoNanoseconds(*duration);
}

std::string FormatDuration(std::chrono::nanoseconds duration) {
  return absl::FormatDuration(absl::FromChrono(duration));
}

std::string FormatApproximateDuration(std::chrono::nanoseconds duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  if (seconds < 1e-3) return absl::StrFormat("%.1f us", seconds * 1e6);
  if (seconds < 1) return absl::StrFormat("%.1f ms", seconds * 1e3);
  if (seconds < 120) return absl::StrFormat("%.1f s", seconds);
  if (seconds < 2 * 3600) return absl::StrFormat("%.0f min", seconds / 60);
  if (seconds < 48 * 3600) return absl::StrFormat("%.0f h", seconds / 3600);
  return absl::StrFormat("%.0f d", seconds / (24 * 3600));
}

}  // namespace weft::text
