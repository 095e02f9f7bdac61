// The settings and statistics of shares, as the service sees them.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/formats/address.h"

namespace weft {

// A fabric's or a domain's part of what the gateway carries.
struct ShareConfig {
  static constexpr uint32_t kDefaultWeight = 100;
  static constexpr uint32_t kMaxWeight = 1000;
  // At this rate, a command already waits four seconds behind a full up ring.
  static constexpr uint64_t kLeastRate = 64 * kKiB;

  FabricId fabric = 0;
  std::string domain;  // "D", or empty for the fabric itself.
  uint32_t weight = kDefaultWeight;
  uint64_t max_bytes_per_second = 0;  // In each Direction. 0 means no cap.
};

// Each direction is scheduled apart from the others: records and bulk that leave, bulk that
// arrives, and copies within the node.
enum class Direction : uint8_t { kSent, kPulled, kLocal };
inline constexpr size_t kDirections = 3;

struct DirectionStats {
  uint64_t bytes = 0;
  Duration throttled{};  // How long the share's own cap has held it back.
};
using ShareTraffic = std::array<DirectionStats, kDirections>;

struct ShareStats {
  FabricId fabric = 0;
  std::string domain;  // Empty for the fabric as a whole.
  ShareTraffic traffic;
  uint64_t received_bytes = 0;  // Of records that arrived, which their senders' gateways schedule.
};

}  // namespace weft
