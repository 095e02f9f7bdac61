// Programs that load a pair of simulated gateways, and measure what they get.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/library/core/engine.h"
#include "tests/simulation/nodes/node.h"

namespace weft::simulation {

struct DomainName {
  FabricId fabric = 0;
  std::string domain;
};

// One endpoint that polls, and hands each completion to `on_completion`. Any failure ends the run.
class Poster {
 public:
  // Returns once it is attached. It polls every `pause`.
  Poster(Node& node, const DomainName& name, Duration pause);

  void Meet(const Poster& other);
  // From and into its region, so long messages are pulled in place.
  void Send(size_t size);
  void Receive(size_t size);

  std::function<void(const Completion&)> on_completion = [](const Completion&) {};

 private:
  void Run(Duration pause);

  Tenant tenant_;
  UniqueFd epoll_;
  RegionDirectory regions_;
  RegistrationTable registrations_;
  std::unique_ptr<weft::Engine> engine_;
  Peer peer_;
};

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
