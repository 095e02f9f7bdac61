#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::text {

absl::StatusOr<uint32_t> ParseCount(std::string_view text);

// Splits "1,2,3". Asks what is meant by "1,024", where the comma may group digits.
absl::StatusOr<std::vector<std::string>> SplitNumbers(std::string_view list);

// Reads "4096", "1Gi", "1.5GiB" or "1 gib" (powers of 1024), and "1G" or "1GB" (powers of 1000),
// in any case. Refuses negatives, fractions of a byte and anything above INT64_MAX.
absl::StatusOr<uint64_t> ParseSize(std::string_view text);

// Returns the shortest exact spelling, which ParseSize reads back: "1GiB", "5MB", "4097".
std::string FormatSize(uint64_t bytes);

// Rounds for people: "1.5 GiB", "12 B".
std::string FormatApproximateSize(double bytes);

// Reads bytes a second from a size, from "3GB/s", or from bits as in "25Gb/s" or "25Gbps".
// Asks which is meant by "25Gb", and by a link's usual name such as "25G".
absl::StatusOr<uint64_t> ParseRate(std::string_view text);
// Reads a rate for a setting whose name says "bytes", where "25G" is in no doubt.
absl::StatusOr<uint64_t> ParseBytesPerSecond(std::string_view text);

// Reads "30s", "1.5 h", "2m30s", "120 mins" or "0". Refuses negatives and other numbers with no
// unit.
absl::StatusOr<std::chrono::nanoseconds> ParseDuration(std::string_view text);

// Returns the exact spelling, which ParseDuration reads back: "2m30s".
std::string FormatDuration(std::chrono::nanoseconds duration);

// Rounds for people: "41.2 us", "3.0 s", "12 min".
std::string FormatApproximateDuration(std::chrono::nanoseconds duration);

}  // namespace weft::text
