#include "dataplane/gateway/shard/shard_thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <system_error>

#include "dataplane/base/cpus.h"
#include "dataplane/base/system_error.h"

namespace weft::gateway {

Result<std::unique_ptr<ShardThread>> ShardThread::Start(UdpLink& link, const ShardPlace& place,
                                                        SharedState& shared, Duration spin_time,
                                                        int numa_node) {
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll.valid()) return SystemError("creating a poller's epoll set");
  UniqueFd event_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_fd.valid()) return SystemError("creating a poller's eventfd");
  std::unique_ptr<ShardThread> made(
      new ShardThread(link, place, shared, std::move(epoll), std::move(event_fd)));
  try {
    made->thread_ = std::thread([&poller = made->poller_, spin_time, numa_node] {
      if (numa_node >= 0) PinThreadToNumaNode(numa_node);
      poller.Run(spin_time);
    });
  } catch (const std::system_error& error) {
    return SystemError("cannot start a poller's thread", error.code().value());
  }
  return made;
}

void ShardThread::Exit() {
  if (!thread_.joinable()) return;
  calls_.Call([this] { poller_.Exit(); });
  thread_.join();
}

NodeStats ShardThread::GetStats() {
  NodeStats stats;
  Call([&](Shard& shard) {
    shard.FillStats(stats);
    stats.pollers.emplace_back(poller_.stats()).endpoints = shard.uplinks().all().size();
    stats.links.push_back({.packets_rejected = shard.peers().packets_rejected()});
  });
  VisitInSteps(
      [](Shard & shard) -> auto& { return shard.peers().all(); },
      [&](PeerGateway& peer) {
        const RemoteGateway* remote = peer.remote();
        if (remote != nullptr) stats.peers.push_back(remote->stats(Now()));
      });
  VisitInSteps(
      [](Shard & shard) -> auto& { return shard.uplinks().all(); },
      [&](Uplink& uplink) {
        uplink.CountReceivedRecords();
        stats.endpoints.push_back(uplink.stats);
      });
  return stats;
}

}  // namespace weft::gateway
