#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "api/libfabric/event_queue.h"
#include "weft/endpoint.h"

namespace weft::fi {

class FiDomain;

// Returns as much of a program's data for the other end as fits.
ConstBuffer PrivateData(const void* data, size_t size);

// The one connection of an enabled FI_EP_MSG endpoint. Any thread may use it.
class FiConnection final : public EventSource {
 public:
  FiConnection(FiDomain& domain, weft::Endpoint& endpoint, fid_t descriptor, FiEventQueue& queue);
  ~FiConnection();

  int Connect(const Address& listener, ConstBuffer data);
  int Accept(const ConnectionRequest& request, ConstBuffer data);
  int Shutdown();
  int GetPeer(void* address, size_t* size);

  // Returns kAnyPeer unless it is connected, and the caller should then call Await.
  Peer peer() const { return peer_.load(std::memory_order_acquire); }
  // Returns 0 once there is a peer, and -FI_EAGAIN while there may still be one.
  int Await();

  std::optional<Notice> NextNotice() override;
  bool Arm(WaitObject& wait) override;

 private:
  using Clock = std::chrono::steady_clock;
  enum class State { kIdle, kResolving, kConnecting, kConnected, kEnded };

  // These need the lock.
  void Advance();
  void Dial();
  void Handle(const Event& event);
  void End();
  void Fail(const Status& status, std::span<const std::byte> data);
  void Tell(Notice notice);

  FiDomain& domain_;
  weft::Endpoint& endpoint_;
  fid_t descriptor_;
  FiEventQueue& queue_;
  weft::EventQueue events_;
  DescriptorWatch watch_;
  std::atomic<Peer> peer_ = kAnyPeer;

  std::mutex mutex_;
  State state_ = State::kIdle;
  Address other_end_;
  // This holds at most two, for the connection's beginning and its end.
  std::deque<Notice> notices_;
  // These let Connect try again while the listener's name has no owner.
  std::vector<std::byte> data_;
  Clock::time_point next_attempt_;
  Clock::time_point give_up_;
};

}  // namespace weft::fi
