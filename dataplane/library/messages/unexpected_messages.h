#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string>
#include <unordered_map>

#include "dataplane/formats/endpoint_counters.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/messages/matcher.h"

namespace weft {

// Null if the message is stored whole.
std::optional<Envelope> EnvelopeOf(Unexpected& message);

// Stores the messages that came before their receives, and holds their senders back when there are
// too many: first to envelopes only, and then altogether.
class UnexpectedMessages {
 public:
  UnexpectedMessages(const EndpointSettings& settings, Peers& peers, EndpointCounters& statistics);

  // Returns room for `size` bytes, or null if the peer has broken the protocol by sending them.
  Unexpected* Reserve(PeerState& peer, const Arrival& arrival, bool is_envelope, size_t size);
  void Free(Unexpected& message);

  // A claimed message has left the matcher, and waits here for the receive that names it.
  void AddClaim(Claim claim, Unexpected& message) { claims_.emplace(claim, &message); }
  Result<Unexpected*> FindClaim(Claim claim) const;
  void RemoveClaim(Claim claim) { claims_.erase(claim); }

  // How many there are if their senders have been stopped, or else 0.
  uint64_t jam() const { return pressure_ == Pressure::kStop ? count_ : 0; }
  // A clause for an error message, which is empty unless senders are held back.
  std::string DescribePressure() const;

 private:
  // What the senders would be asked if the limits were this share of what they are.
  Pressure PressureAt(uint64_t percent) const;
  void Relieve();
  void PublishLevels();

  const EndpointSettings& settings_;
  Peers& peers_;
  EndpointCounters& statistics_;
  std::pmr::unsynchronized_pool_resource memory_;
  uint64_t count_ = 0;
  uint64_t bytes_ = 0;
  uint64_t peak_memory_ = 0;
  Pressure pressure_ = Pressure::kNone;  // The most that any peer has been asked.
  std::unordered_map<Claim, Unexpected*> claims_;
};

}  // namespace weft
