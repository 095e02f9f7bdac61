// An endpoint on a simulated node, for measurements in which nothing may fail.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "dataplane/library/endpoint/endpoint_core.h"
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
  void Send(size_t size) { Send(region().first(size)); }
  void Receive(size_t size) { Receive(region().last(size)); }
  void Send(ConstBytes message);
  void Receive(MutableBytes buffer);

  // These two reach ranges of the region of the one that it has met, by a grant if they have a key.
  void Read(std::span<const RemoteRange> ranges, MutableBytes into);
  void Write(std::span<const RemoteRange> ranges, ConstBytes from, bool with_data);
  // Returns a key to all of its region.
  uint64_t Grant();

  MutableBytes region() const { return tenant_.region->memory.bytes(); }

  std::function<void(const Completion&)> on_completion = [](const Completion&) {};

 private:
  void Run(Duration pause);
  RmaTarget TargetOf(std::span<const RemoteRange> ranges) const;

  Tenant tenant_;
  UniqueFd epoll_;
  RegionDirectory regions_;
  RegistrationTable registrations_;
  std::unique_ptr<EndpointCore> endpoint_;
  Peer peer_;
  std::shared_ptr<const RegionHandle> peers_region_;
};

}  // namespace weft::simulation
