#include "dataplane/poller/events.h"

#include <pthread.h>

namespace weft::poller {

Events::Events(std::function<void(FabricId, const IpPort&)> no_dialler)
    : no_dialler_(std::move(no_dialler)), thread_([this] { Run(); }) {}

void Events::Finish() {
  {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Events::DialNeeded(FabricId fabric, const IpPort& peer) {
  Post([this, fabric, peer] {
    if (!on_dial_needed.Call(fabric, peer)) no_dialler_(fabric, peer);
  });
}

void Events::EndpointBroken(EndpointId id, const std::string& reason) {
  Post([this, id, reason] { on_endpoint_broken.Call(id, reason); });
}

void Events::RegionFaulted(RegionKey write_key) {
  Post([this, write_key] { on_region_faulted.Call(write_key); });
}

void Events::PeerChanged(PeerEvent event) {
  if (const std::lock_guard lock(mutex_); queue_.size() >= kMaxQueued) return;
  Post([this, event = std::move(event)] { on_peer_event.Call(event); });
}

void Events::Post(std::function<void()> event) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(event));
  }
  changed_.notify_one();
}

void Events::Run() {
  pthread_setname_np(pthread_self(), "weft-events");
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return finishing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const std::function<void()> event = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    event();
  }
}

}  // namespace weft::poller
