// Starts copies between regions, of which one or neither is on another gateway.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/peering/peering.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/regions/region_access.h"
#include "weft/types.h"

namespace weft {

// An empty `gateway` means this one. Both ends are in one fabric.
struct TransferSpec {
  RemoteName source;
  RemoteName destination;
  RegionTraits destination_traits;  // Those that are left unset follow the source's.
  bool resumes = false;             // An earlier process began it.
};

struct TransferProgress {
  enum class Phase : uint8_t { kCopying, kVerifying, kDone };
  Phase phase = Phase::kCopying;
  absl::Status status;  // With kDone, this is OK, CANCELLED, or why it failed.
  uint64_t total_bytes = 0;
  uint64_t copied_bytes = 0;
  uint64_t checksum = 0;  // After success, this is the 64-bit XXH3 that both ends computed.
  Transport transport = Transport::kNone;
};

// Thread-safe. Destroying it cancels it and waits for its last report.
class RunningTransfer {
 public:
  virtual ~RunningTransfer() = default;
  virtual TransferProgress progress() const = 0;
  // Returns at once. kDone follows when neither region is touched any more.
  virtual void Cancel() = 0;
};

class TransferStarter {
 public:
  // Called in the transfer's own job, about ten times a second and last with kDone. It must not
  // destroy the transfer.
  using Report = std::function<void(const TransferProgress&)>;

  // The parts must outlive every transfer.
  TransferStarter(Node& node, const resources::Lookup& lookup, resources::RegionAccess& access,
                  Peering& peering)
      : node_(node), lookup_(lookup), access_(access), peering_(peering) {}

  // Opens the source, makes the destination (retained, of the source's size) if it is missing,
  // marks it as filling and starts copying. This calls the peer, so hold no lock. A failure leaves
  // nothing behind. A transfer that fails later leaves its destination marked as partly filled.
  absl::StatusOr<std::unique_ptr<RunningTransfer>> Start(const TransferSpec& spec, Report report);

 private:
  Node& node_;
  const resources::Lookup& lookup_;
  resources::RegionAccess& access_;
  Peering& peering_;
};

}  // namespace weft
