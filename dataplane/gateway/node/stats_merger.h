// Makes a node's statistics out of its shards'.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/gateway/node/node_types.h"

namespace weft::gateway {

class StatsMerger {
 public:
  // All routes to one gateway become one peer, whose counts never fall while any route is left.
  // The shards' own routes to `own_address` are left out.
  NodeStats Merge(std::vector<NodeStats> shards, const IpPort& own_address);

 private:
  struct Peer {
    std::map<uint64_t, PeerStats> routes;  // By serial, as they were last seen.
    PeerStats of_past_routes;
  };
  using Peers = std::map<std::pair<std::string, IpPort>, Peer>;

  std::vector<PeerStats> MergePeers(Peers present);

  Peers peers_;
};

}  // namespace weft::gateway
