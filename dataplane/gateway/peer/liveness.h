// Decides when to give up on one peer, and how long to remember it. It reads no clock.
#pragma once

#include <string>

#include "dataplane/base/clock.h"
#include "dataplane/base/text.h"
#include "dataplane/gateway/peer/peer_types.h"

namespace weft::gateway {

class Liveness {
 public:
  // `fabric` must outlive it. Its timeouts may change meanwhile.
  explicit Liveness(const FabricConfig& fabric) : fabric_(fabric) {}

  // When packets last passed both ways, or else when the connection was made.
  Instant last_proof() const { return last_proof_; }
  // It means something only while the peer is connected or held.
  Instant give_up_at() const { return give_up_at_; }
  bool is_restarting(Instant now) const { return now < restarting_until_; }
  // Until then, the statistics keep a peer whose connection has ended.
  Instant forget_at() const { return forget_at_; }
  // Until then, the statistics call the peer unreachable.
  Instant unreachable_until() const { return unreachable_until_; }

  // Says which limit has run out, in words that follow the peer's name.
  std::string DescribeTimeout() const {
    return restarting_until_ == Instant()
               ? Concat("was silent for ", Seconds(fabric_.peer_timeout), " s (peer_timeout)")
               : Concat("was not back ", Seconds(fabric_.restart_grace),
                        " s after it stopped (restart_grace)");
  }

  // Somebody has begun to need a peer that is not connected.
  void OnNeeded(Instant now) {
    if (!is_restarting(now)) restarting_until_ = {};
    give_up_at_ = is_restarting(now) ? restarting_until_ : After(now, fabric_.peer_timeout);
  }
  void OnConnected(Instant now, bool needed) {
    last_proof_ = now;
    // A handshake says nothing of the dataplane, so it does not extend a wait that is under way.
    if (!needed || is_restarting(now)) give_up_at_ = After(now, fabric_.peer_timeout);
    restarting_until_ = unreachable_until_ = {};
  }
  // False if `proof` is no later than the last.
  bool OnProof(Instant proof) {
    if (proof <= last_proof_) return false;
    last_proof_ = proof;
    give_up_at_ = After(proof, fabric_.peer_timeout);
    return true;
  }
  void OnRestarting(Instant now) {
    give_up_at_ = restarting_until_ = After(now, fabric_.restart_grace);
  }
  void OnDisconnected(Instant now) { forget_at_ = now + kRememberFor; }
  void OnGivenUp(Instant now, bool needed) {
    if (needed) unreachable_until_ = now + kRememberFor;
    restarting_until_ = {};
  }
  // A timer rang this late. Time in which this process did not run is not the peer's silence.
  void Excuse(Duration lateness) {
    if (lateness > fabric_.peer_timeout / 8) give_up_at_ = After(give_up_at_, lateness);
  }

 private:
  // This is long enough for several scrapes of the metrics to see what became of the peer.
  static constexpr Duration kRememberFor = std::chrono::minutes(10);

  const FabricConfig& fabric_;
  Instant last_proof_;
  Instant give_up_at_ = kNever;
  Instant restarting_until_;
  Instant forget_at_;
  Instant unreachable_until_;
};

}  // namespace weft::gateway
