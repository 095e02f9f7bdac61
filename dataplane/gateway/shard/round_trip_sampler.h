// Measures the round trip that a domain's messages have at this moment. A sample is a ping that
// waits wherever a record of one of the domain's endpoints would: behind that endpoint's up ring,
// for the domain's turn, in the route's line, behind what is queued for the connection, and in the
// network.
//
// The service drives this by calls between passes, so neither a message nor a pass pays for it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "dataplane/gateway/bulk/pings.h"
#include "dataplane/gateway/fairness/fair_queue.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class RoundTripSampler {
 public:
  RoundTripSampler(UplinkTable& uplinks, FairQueue& sent, Pings& pings)
      : uplinks_(uplinks), sent_(sent), pings_(pings) {}

  // Makes the endpoint a candidate for its domain's next sample, if it has sent anything since it
  // was last considered.
  void Consider(Uplink& uplink);
  // Starts a sample for each domain that has a candidate, and has no sample under way.
  void Start(Instant now);
  std::vector<RoundTripSample> TakeEnded() { return std::exchange(ended_, {}); }

 private:
  struct Candidate {
    EndpointId endpoint = 0;
    uint32_t rivals = 0;  // How many endpoints of the domain it was drawn from.
  };

  struct Sample {
    explicit Sample(const SharePtr& domain) : turn(domain) {}

    FairQueueEntry turn;
    EndpointId endpoint = 0;
    uint64_t behind = 0;  // Where the records of the up ring ended when the sample began.
    Instant start;
  };

  void OnTurn(Instant now, const Share* domain);

  UplinkTable& uplinks_;
  FairQueue& sent_;
  Pings& pings_;
  std::minstd_rand random_;
  // The keys of both only tell domains apart.
  std::map<const Share*, Candidate> candidates_;
  std::map<const Share*, Sample> samples_;
  std::vector<RoundTripSample> ended_;
};

}  // namespace weft::gateway
