// A node's shards, with their sockets and the links between them.
#pragma once

#include <memory>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/gateway/node/placement.h"
#include "dataplane/gateway/shard/shard_thread.h"

namespace weft::gateway {

using UdpLinks = std::vector<std::unique_ptr<UdpLink>>;

// Binds a socket for each shard to one port. Each gets the datagrams for its own shard numbers.
Result<UdpLinks> OpenShardSockets(const UdpLinkOptions& options, const ShardMap& map);

// Any thread may call it, once it has started.
class ShardSet {
 public:
  // `shared` must outlive it.
  ShardSet(SharedState& shared, const IpPort& own_address, UdpLinks sockets)
      : shared_(shared), own_address_(own_address), sockets_(std::move(sockets)) {}
  // No shard goes while another may still send to it.
  ~ShardSet() {
    for (const auto& thread : threads_) thread->Exit();
  }

  Status Start(Duration spin_time, const Placement& placement);

  std::vector<UdpLink*> socket_pointers() const;
  const std::vector<std::unique_ptr<ShardThread>>& all() const { return threads_; }
  ShardThread& Of(ShardNumber number) const { return *threads_[shared_.map.IndexOf(number)]; }

  // Runs `function(shard)` on each in turn. TryAll stops at the first error.
  template <typename Function>
  void CallAll(Function function) const {
    for (const auto& thread : threads_) thread->Call(function);
  }
  template <typename Function>
  Status TryAll(Function function) const {
    for (const auto& thread : threads_) WEFT_RETURN_IF_ERROR(thread->Call(function));
    return {};
  }

  void AddPort(size_t index, const std::shared_ptr<Port>& port,
               const std::function<bool()>& wanted) const {
    threads_[index]->Call([&](Shard& shard) {
      if (wanted()) shard.peers().AddPort(port);
    });
  }
  // Makes the handshake between two of the shards, and tells the one that asked how it ended.
  void ConnectSiblings(FabricId fabric, const RouteAddress& route) const;

 private:
  PreparedPaths PathFor(const RouteAddress& route) const;

  SharedState& shared_;
  const IpPort own_address_;
  const UdpLinks sockets_;
  SiblingLink::Group siblings_;
  std::vector<std::unique_ptr<ShardThread>> threads_;
};

}  // namespace weft::gateway
