// What a gateway and an end of a benchmark, which is its child, tell each other. Each struct is one
// packet on the child's standard input. The gateway sends one Task, and the child EndReports.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft::bench {

// This versions these structs, and the messages between the two ends (end/loops.cc).
inline constexpr uint32_t kVersion = 1;

inline constexpr size_t kMaxSizes = 32;
inline constexpr uint64_t kMaxMessageBytes = 16 * kMiB;

// Text within a packet. What does not fit is cut off.
template <size_t kCapacity>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(bytes_.data(), kCapacity); }

  std::string str() const { return {bytes_.begin(), std::ranges::find(bytes_, '\0')}; }

 private:
  std::array<char, kCapacity> bytes_{};
};

struct Task {
  uint32_t version = kVersion;
  FixedText<128> domain;  // "F/D".
  FixedText<64> token;
  Duration time_limit{};
  uint64_t greeting_tag = 0;
  uint64_t largest_size = 0;
  bool use_regions = false;

  bool leads = false;
  Address leader;                           // Only the follower uses this.
  Duration duration{};                      // Only the leader uses this and the sizes.
  std::array<uint64_t, kMaxSizes> sizes{};  // The first 0 ends the list.
};

// The figures of one size.
struct Figures {
  uint64_t size = 0;
  Transport transport = Transport::kNone;
  uint64_t round_trips = 0;
  // These are the times of whole round trips.
  Duration min{}, mean{}, p50{}, p90{}, p99{}, p999{}, max{};
  uint64_t streamed = 0;
  Duration stream_time{};
  uint64_t verified = 0;
};

struct EndReport {
  // The leader sends kReady, and then kFigures for each size. Both ends finish with kEnd.
  enum class Kind : uint8_t { kReady, kFigures, kEnd };
  using Message = FixedText<512>;

  Kind kind = Kind::kEnd;
  Address address;                  // This comes with kReady.
  Figures figures;                  // These come with kFigures.
  ErrorCode code = ErrorCode::kOk;  // The code and the message come with kEnd.
  Message message;
};

template <typename Struct>
std::string_view ToPacket(const Struct& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Struct>
std::optional<Struct> FromPacket(std::string_view packet) {
  if (packet.size() != sizeof(Struct)) return std::nullopt;
  Struct value;
  std::memcpy(&value, packet.data(), sizeof value);
  return value;
}

}  // namespace weft::bench
