// The leases that this gateway holds of one peer. It finds the one that opens a byte, tells the
// peer how much was read, and returns each when no read uses it any more.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/link/rdma/registration.h"

namespace weft::gateway {

struct HeldLease {
  // Both count as the offset in a PullSource does.
  uint64_t begin() const { return terms.offset; }
  uint64_t end() const { return terms.offset + range.length; }

  LeaseMessage terms;
  ReadableRange range;
  Instant expiry = kNever;  // A read counts only if it has ended before this.
  uint64_t last_use = 0;    // Its place among all uses of the peer's leases.
  uint64_t unreported_bytes = 0;
  uint32_t reads = 0;   // How many are under way.
  bool closed = false;  // No more may start.
};

class HeldLeases {
 public:
  using Handle = std::shared_ptr<HeldLease>;

  explicit HeldLeases(PeerGateway& peer) : peer_(peer) {}

  // A lease that opens byte `at` of the source, and vouches for all of the source. Null if none.
  Handle Find(Instant now, const PullSource& source, uint64_t at);
  // Both say whether another may be asked for. The second returns the longest idle if need be.
  bool HasRoom() const { return by_number_.size() - ahead_ + unanswered_ < kMaxLeases; }
  bool MakeRoom();
  void Ask(const PullSource& source, uint64_t at);
  // Takes a lease or a refusal. `asked_at` is when it was asked for. Null unless it is a lease that
  // is sound and within the bounds.
  Handle OnLease(const LeaseMessage& message, ConstBytes body, Instant asked_at);
  void OnRecall(const LeaseRecallMessage& message);

  void BeginRead(HeldLease& lease);
  // `bytes` is 0 if the read failed.
  void EndRead(HeldLease& lease, uint64_t bytes);
  void Close(HeldLease& lease);
  // Closes the leases that end within the source, unless they are standing ones.
  void CloseSpent(const PullSource& source);

 private:
  // The first two parts of the source's name, and where the lease ends.
  using Place = std::tuple<uint64_t, uint64_t, uint64_t>;
  static Place PlaceOf(const HeldLease& lease) {
    return {lease.terms.name[0], lease.terms.name[1], lease.end()};
  }

  // Returns the lease too, if it is closed and idle.
  void Report(HeldLease& lease);

  PeerGateway& peer_;
  std::map<uint64_t, Handle> by_number_;  // All that have yet to be returned.
  std::map<Place, Handle> open_;
  size_t unanswered_ = 0;
  size_t ahead_ = 0;  // How many of `by_number_` came without being asked for.
  uint64_t uses_ = 0;
};

}  // namespace weft::gateway
