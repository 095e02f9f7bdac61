// Carries news from the poller thread to the service, whose handlers may block.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "dataplane/poller/poller_types.h"

namespace weft::poller {

template <typename... Arguments>
class Handler {
 public:
  // Waits for a call that is running.
  void Set(std::function<void(Arguments...)> function) {
    const std::lock_guard lock(mutex_);
    function_ = std::move(function);
  }

  // False if none is set.
  bool Call(Arguments... arguments) {
    const std::lock_guard lock(mutex_);
    if (function_) function_(arguments...);
    return static_cast<bool>(function_);
  }

 private:
  std::mutex mutex_;
  std::function<void(Arguments...)> function_;
};

class Events {
 public:
  // `no_dialler` stands in while no dial handler is set.
  explicit Events(std::function<void(FabricId, const IpPort&)> no_dialler);
  ~Events() { Finish(); }

  // Delivers what is queued, and ends the thread.
  void Finish();

  // Each peer, endpoint, region and copy has at most one of these queued.
  void DialNeeded(FabricId fabric, const IpPort& peer);
  void EndpointBroken(EndpointId id, const std::string& reason);
  void RegionFaulted(RegionKey write_key);
  void Post(std::function<void()> event);
  // Dropped past kMaxQueued.
  void PeerChanged(PeerEvent event);
  void Warn(const std::string& fabric, std::string text) {
    PeerChanged({.kind = PeerEvent::Kind::kWarning, .fabric = fabric, .cause = std::move(text)});
  }

  Handler<FabricId, const IpPort&> on_dial_needed;
  Handler<const PeerEvent&> on_peer_event;
  Handler<EndpointId, const std::string&> on_endpoint_broken;
  Handler<RegionKey> on_region_faulted;

 private:
  static constexpr size_t kMaxQueued = 65536;

  void Run();

  std::function<void(FabricId, const IpPort&)> no_dialler_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  bool finishing_ = false;
  std::thread thread_;
};

}  // namespace weft::poller
