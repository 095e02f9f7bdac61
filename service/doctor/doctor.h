// Finds what is wrong with a node or with the way to a peer, for the probes and `weftctl doctor`.
//
// May use: api/proto, dataplane/base, dataplane/gateway, dataplane/formats, dataplane/gateway/node,
// dataplane/gateway/peer, dataplane/link, service/devices, service/peering,
// service/resources/catalog, service/resources/sharing, service/text.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft {

class Health;
class Peering;
class Node;
class RoundTrips;

namespace v1 {
class DiagnoseResponse;
}  // namespace v1

// Thread-safe.
class Doctor {
 public:
  // The parts that it is given must outlive it.
  Doctor(const resources::Lookup& lookup, SharedResources& shared, Node& node, Peering& peering,
         Health& health, const RoundTrips& round_trips, std::string region_dir)
      : lookup_(lookup),
        shared_(shared),
        node_(node),
        peering_(peering),
        health_(health),
        round_trips_(round_trips),
        region_dir_(std::move(region_dir)) {}

  // Checks this node, and the way to `peer` unless that is empty. `fabric` is "F", or empty for the
  // default one, which need not exist unless there is a peer. A check that fails is no error.
  // The findings name no fabric but `only_fabric`, unless that is empty.
  absl::Status Diagnose(const std::string& peer, const std::string& fabric,
                        const std::string& only_fabric, Duration timeout,
                        v1::DiagnoseResponse& response) const;

 private:
  const resources::Lookup& lookup_;
  SharedResources& shared_;
  Node& node_;
  Peering& peering_;
  Health& health_;
  const RoundTrips& round_trips_;
  const std::string region_dir_;
};

}  // namespace weft
