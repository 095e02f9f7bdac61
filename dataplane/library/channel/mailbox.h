#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/formats/address.h"
#include "dataplane/library/channel/pairing.h"
#include "weft/status.h"

namespace weft {

// Why operations fail once the mailbox's gateway deadline has passed.
inline Status GatewayGone() {
  return {ErrorCode::kGatewayUnavailable, "this node's gateway went away and has not come back"};
}

// Carries news from the attachment's thread to the thread that polls an endpoint.
class Mailbox {
 public:
  struct Refusal {
    EndpointId peer;
    Status status;
  };
  // One of the two processes had no descriptor or no memory for their channel.
  struct Shortage {
    std::string peer_name;
    Status status;
    bool ours = false;
  };
  struct Mail {
    std::vector<Pairing> pairings;
    std::vector<Refusal> refusals;
    std::map<EndpointId, Shortage> shortages;
    std::vector<EndpointId> ended;  // Peers whose doorbells have hung up.
    Status deleted;
  };

  // `doorbell` wakes the endpoint.
  explicit Mailbox(int doorbell) : doorbell_(doorbell) {}

  // Joins it, so that the peer may start to send. Dropped if too many wait; the peer asks again.
  void PostPairing(Pairing pairing);
  void PostRefusal(EndpointId peer, Status status);
  void PostShortage(EndpointId peer, Shortage shortage);
  void PostEnded(EndpointId peer);
  void PostDeleted(Status reason);
  // When to give up on a gateway that has gone. Set to kNever before a new one gets the uplink.
  void SetGatewayDeadline(Instant deadline);

  bool has_mail() const { return has_mail_.load(std::memory_order_relaxed); }
  Instant gateway_deadline() const { return gateway_deadline_.load(); }
  bool HasPairingWith(EndpointId peer);
  Mail Take();

 private:
  static constexpr size_t kMaxPairings = 16384;

  void Announce();

  std::atomic<bool> has_mail_{false};
  std::atomic<Instant> gateway_deadline_{kNever};
  const int doorbell_;
  std::mutex mutex_;
  Mail mail_;
  std::set<EndpointId> paired_;  // The peers of its pairings.
};

}  // namespace weft
