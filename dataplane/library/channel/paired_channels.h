#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/ring/wake_hints.h"
#include "weft/status.h"

namespace weft {

class LocalChannel;
struct Pairing;

// An endpoint's channels on this node, and which of them each poll looks at.
//
// When there are many, those that have been quiet are *parked*. To its peer, a parked channel looks
// asleep: the peer's next record comes with a wake hint, which a poll sees, and a ring, which no
// third endpoint can undo. Peers of our own domain ring the endpoint's doorbell, and each of the
// others the socket of its pair.
class PairedChannels {
 public:
  // The number that the doorbell's events come with.
  static constexpr uint32_t kDoorbell = UINT32_MAX;

  // `epoll` comes to watch the channels' sockets. Without `wake_hints`, no channel is parked.
  PairedChannels(int epoll, int doorbell, WakeHints* wake_hints)
      : wake_hints_(wake_hints != nullptr ? wake_hints : &unshared_),
        epoll_(epoll),
        doorbell_(doorbell) {}

  bool empty() const { return polled_.empty() && parked_count_ == 0; }
  std::span<LocalChannel* const> polled() const { return polled_; }
  size_t parked() const { return parked_count_; }
  bool has_wake_hints() const { return wake_hints_->any(); }

  // Watches the socket that the peer rings. Events of the pair's own come with `number`. Call it
  // before the channel is paired and added.
  Status WatchSocket(const Pairing& pairing, uint32_t number);
  void Add(LocalChannel& channel);
  void Remove(LocalChannel& channel);
  void Unpark(LocalChannel& channel);
  // Unparks those whose peers have set a hint, and returns their number.
  size_t TakeWakeHints();
  void ParkQuiet(Instant now);

  // Discards the doorbell's rings, and passes on what else has come by it. It leaves polled()
  // alone.
  void ReadDoorbell(const std::function<void(const Packet&)>& on_packet);
  // Unparks those that the discarded rings were for, and those whose peers have hung up.
  void AnswerDoorbell();

 private:
  WakeHints* wake_hints_;
  std::vector<LocalChannel*> polled_;
  const int epoll_;
  const int doorbell_;
  bool watches_doorbell_ = false;
  bool rung_ = false;
  std::array<std::vector<LocalChannel*>, WakeHints::kBits> parked_;  // By their bit of the hints.
  size_t parked_count_ = 0;
  uint32_t added_ = 0;
  Instant next_parking_;
  WakeHints unshared_;
};

}  // namespace weft
