// A shard with the thread that polls it, as other threads see it.
#pragma once

#include <memory>
#include <optional>
#include <thread>
#include <type_traits>

#include "dataplane/gateway/shard/poller.h"

namespace weft::gateway {

class ShardThread {
 public:
  // The references must outlive it. The thread keeps to `numa_node` if it can.
  static Result<std::unique_ptr<ShardThread>> Start(UdpLink& link, const ShardPlace& place,
                                                    SharedState& shared, Duration spin_time,
                                                    int numa_node);
  ~ShardThread() { Exit(); }

  // Ends the thread. No call may follow.
  void Exit();

  // Runs `function(shard)` on the poller. What it returns is destroyed on the caller's thread.
  template <typename Function>
  auto Call(Function function) -> decltype(function(std::declval<Shard&>())) {
    using Returned = decltype(function(shard_));
    if constexpr (std::is_void_v<Returned>) {
      calls_.Call([&] { function(shard_); });
    } else {
      std::optional<Returned> returned;
      calls_.Call([&] { returned.emplace(function(shard_)); });
      return *std::move(returned);
    }
  }

  // Visits the values of an ordered map a few at a time, with passes in between.
  template <typename GetMap, typename Visit>
  void VisitInSteps(GetMap get_map, Visit visit) {
    uint64_t last_key = 0;
    const auto step = [&](Shard& shard) {
      const auto& map = get_map(shard);
      auto at = map.upper_bound(last_key);
      for (size_t count = 0; at != map.end() && count < kVisitsPerStep; ++at, ++count) {
        visit(*at->second);
        last_key = at->first;
      }
      return at != map.end();
    };
    while (Call(step)) continue;
  }

  // Its only link has just the count of rejected packets.
  NodeStats GetStats();

 private:
  static constexpr size_t kVisitsPerStep = 128;

  ShardThread(UdpLink& link, const ShardPlace& place, SharedState& shared, UniqueFd epoll,
              UniqueFd event_fd)
      : calls_(std::move(event_fd)),
        shard_(link, place, std::move(epoll), shared, calls_),
        poller_(shard_, calls_) {}

  CallQueue calls_;
  Shard shard_;
  Poller poller_;
  std::thread thread_;
};

}  // namespace weft::gateway
