// The checks behind Diagnose and `weftctl doctor`.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "dataplane/base/clock.h"

namespace weft {

class Health;
class Peering;
class Node;
class ResourceManager;

namespace v1 {
class DiagnoseResponse;
}  // namespace v1

// Thread-safe.
class Doctor {
 public:
  // All four must outlive it.
  Doctor(ResourceManager& resources, Node& node, Peering& peering, Health& health,
         std::string region_dir)
      : resources_(resources),
        node_(node),
        peering_(peering),
        health_(health),
        region_dir_(std::move(region_dir)) {}

  // Checks this node, and the way to `peer` unless that is empty. `fabric` is "F", or empty for the
  // default one, which need not exist unless there is a peer. A check that fails is no error.
  absl::Status Diagnose(const std::string& peer, const std::string& fabric, Duration timeout,
                        v1::DiagnoseResponse& response) const;

 private:
  ResourceManager& resources_;
  Node& node_;
  Peering& peering_;
  Health& health_;
  const std::string region_dir_;
};

}  // namespace weft
