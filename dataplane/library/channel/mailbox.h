#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/fork.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/address.h"
#include "weft/status.h"

namespace weft {

// What the gateway gave two endpoints of this node so that they can talk.
struct Pairing {
  EndpointId peer = 0;
  std::string peer_name;
  Mapping memory;
  PrivateFd socket;
  Mapping wake_hints;  // The peer's, if it has shared them.
  size_t side = 0;
  bool same_domain = false;
};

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
  // This process had no descriptor or no memory for a channel to a peer.
  struct Shortage {
    std::string peer_name;
    Status status;
  };
  struct Mail {
    std::vector<Pairing> pairings;
    std::vector<Refusal> refusals;
    std::map<EndpointId, Shortage> shortages;
    Status deleted;
  };

  // `doorbell` wakes the endpoint.
  explicit Mailbox(int doorbell) : doorbell_(doorbell) {}

  // Tells the peer that it may start to send. Dropped if too many wait; the peer then asks again.
  void PostPairing(Pairing pairing);
  void PostRefusal(EndpointId peer, Status status);
  void PostShortage(EndpointId peer, std::string peer_name, Status status);
  void PostDeleted(Status reason);
  // When to give up on a gateway that has gone. Set to kNever before a new one gets the uplink.
  void SetGatewayDeadline(Instant deadline);

  bool has_mail() const { return has_mail_.load(std::memory_order_relaxed); }
  Instant gateway_deadline() const { return gateway_deadline_.load(); }
  Mail Take();

 private:
  static constexpr size_t kMaxPairings = 16384;

  void Announce();

  std::atomic<bool> has_mail_{false};
  std::atomic<Instant> gateway_deadline_{kNever};
  const int doorbell_;
  std::mutex mutex_;
  Mail mail_;
};

}  // namespace weft
