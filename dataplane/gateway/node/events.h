// Carries news from the poller thread to the service, whose handlers run on the executor.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "dataplane/base/job_group.h"
#include "dataplane/gateway/node/node_types.h"

namespace weft::gateway {

// A function that the service may replace while other threads call it.
template <typename... Arguments>
class Handler {
 public:
  // Returns once no call of the earlier function is running.
  void Set(std::function<void(Arguments...)> function) {
    std::unique_lock lock(mutex_);
    // Calls that begin meanwhile wait, or a steady stream of them could keep this waiting.
    ++setters_;
    changed_.Wait(lock, [this] { return running_ == 0; });
    function_ = std::move(function);
    --setters_;
    changed_.NotifyAll();
  }

  // Returns false if no function is set.
  bool Call(Arguments... arguments) {
    std::unique_lock lock(mutex_);
    changed_.Wait(lock, [this] { return setters_ == 0; });
    if (!function_) return false;
    ++running_;
    lock.unlock();
    function_(arguments...);
    lock.lock();
    if (--running_ == 0) changed_.NotifyAll();
    return true;
  }

 private:
  std::mutex mutex_;
  Condition changed_;
  size_t setters_ = 0;
  size_t running_ = 0;
  std::function<void(Arguments...)> function_;
};

class Events final : public PeerEventSink {
 public:
  using Dial = std::function<void(FabricId, const RouteAddress&)>;

  // `own_dialler` connects the node's own shards, and stands in while no dial handler is set.
  Events(const IpPort& own_address, Dial own_dialler)
      : own_address_(own_address), own_dialler_(std::move(own_dialler)) {}
  ~Events() override { Finish(); }

  // Delivers what is queued, and drops all later events.
  void Finish();

  // These need no bound, as each peer, endpoint, region and copy has at most one event queued.
  void DialNeeded(FabricId fabric, const RouteAddress& peer) override;
  void EndpointBroken(EndpointId id, const std::string& reason);
  void RegionFaulted(RegionKey write_key);
  // Posted events run one at a time, in line with those of dials and peers, so none may wait.
  void Post(std::function<void()> event);
  // Peers can cause any number of these, so those past kMaxQueued are dropped. So is the same news
  // from a further route to one gateway, and all news of this node's own shards.
  void PeerChanged(PeerEvent event) override;

  Handler<FabricId, const RouteAddress&> on_dial_needed;
  Handler<const PeerEvent&> on_peer_event;
  Handler<EndpointId, const std::string&> on_endpoint_broken;
  Handler<RegionKey> on_region_faulted;

 private:
  static constexpr size_t kMaxQueued = 65536;
  static constexpr size_t kMaxRemembered = 4096;

  bool IsEcho(const PeerEvent& event);

  const IpPort own_address_;
  const Dial own_dialler_;
  // By fabric and gateway. Only posted events touch it.
  std::map<std::pair<std::string, IpPort>, PeerEvent> last_news_;
  std::atomic<size_t> queued_peer_events_ = 0;
  JobGroup jobs_;
};

}  // namespace weft::gateway
