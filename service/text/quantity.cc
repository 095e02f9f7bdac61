#include "service/text/quantity.h"

#include <array>
#include <limits>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

using Wide = unsigned __int128;

constexpr std::string_view kPrefixes = "kmgtpe";
constexpr uint64_t kSizeMax = std::numeric_limits<int64_t>::max();
// With this many, the digits times the largest unit still fit in 128 bits.
constexpr size_t kDigitsMax = 20;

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

}  // namespace

absl::StatusOr<uint32_t> ParseCount(std::string_view text) {
  uint32_t count = 0;
  if (absl::SimpleAtoi(std::string(text), &count)) return count;
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a whole number from 0 to ", UINT32_MAX));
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

absl::StatusOr<std::chrono::nanoseconds> ParseDuration(std::string_view text) {
  std::string compact;
  const std::string lower = Lower(text);
  for (size_t i = 0; i < lower.size(); ++i) {
    // "1 5s" must not become 15 seconds.
    if (lower[i] != ' ' || absl::ascii_isdigit(lower[i + 1])) compact += lower[i];
  }
  absl::StrReplaceAll({{"min", "m"}, {"sec", "s"}}, &compact);
  absl::Duration duration;
  if (!absl::ParseDuration(compact, &duration) || duration < absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not a duration: write a number and a unit, such as 500ms, 30s or 5m"));
  }
  // Leaves room to add the duration to a clock's reading.
  if (duration > absl::Hours(24 * 365 * 100)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not a duration: it must be at most 100 years"));
  }
  return absl::ToChronoNanoseconds(duration);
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
