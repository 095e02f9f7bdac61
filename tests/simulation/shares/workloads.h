// Programs that load a pair of simulated gateways, and measure what they get.
#pragma once

#include <deque>

#include "tests/simulation/nodes/poster.h"

namespace weft::simulation {

// Pairs of endpoints that send as fast as they can, for ever.
class Flood {
 public:
  Flood(Node& from, Node& to, const DomainName& source, const DomainName& destination, size_t size,
        int pairs);

  uint64_t received_bytes() const { return received_bytes_; }

 private:
  std::deque<Poster> posters_;
  uint64_t received_bytes_ = 0;
};

// A pair of endpoints that make small round trips.
class Pinger {
 public:
  Pinger(Node& from, Node& to, const DomainName& name);

  Duration MeasureP99();

 private:
  Poster asker_;
  Poster answerer_;
  Instant answered_at_;
};

}  // namespace weft::simulation
