// Decides when to dial one peer, which means to ask the service for a handshake with it by gRPC.
// It does no I/O and reads no clock: its owner tells it what has happened, and asks what is due.
//
//   kDown --OnAgreed--> kChoosing --OnConnected--> kConnected
//     ^---------------------+------OnSessionEnded------+
//
// The peer may dial us at any moment, so a dial of ours can be under way in any of these states.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "dataplane/base/clock.h"

namespace weft::gateway {

class Dialling {
 public:
  enum class State : uint8_t {
    kDown,       // It dials again and again while the peer is held, and once if a dial is owed.
    kChoosing,   // A handshake has succeeded and its paths are on trial, so it does not dial.
    kConnected,  // It dials to ask whether the connection still exists, or to find a better path.
  };

  State state() const { return state_; }
  bool held() const { return holds_ != 0; }
  // Whether nothing is wanted of the peer, and nothing is under way.
  bool idle() const { return state_ == State::kDown && !held() && !owed_ && dial_ == Dial::kNone; }
  // Why the last dial failed. It is empty once a dial or the connection has worked since.
  const std::string& error() const { return error_; }
  // Whether several dials have ended since the connection last proved to work.
  bool has_backed_off() const;

  void Hold() { ++holds_; }
  void Release() { --holds_; }
  // Asks for one dial even if nobody holds the peer, to replace a connection that we ended.
  void OweDial() { owed_ = true; }
  // A reset has come on a sealed connection. Anyone who has seen a packet can make one, so the
  // peer is asked by gRPC before it is believed.
  void Doubt() { doubted_ = true; }

  void OnAgreed() { state_ = State::kChoosing; }
  // With `wants_review`, it dials now and then so that the better transports are tried again.
  void OnConnected(Instant now, bool wants_review);
  void OnSessionEnded();
  void OnGivenUp();

  // Packets have passed both ways.
  void OnProof() {
    pause_ = {};
    error_.clear();
  }
  // One of these two is called in each poll of the connection, to say if the peer owes us anything.
  void OnWaiting(Instant now, Instant last_heard, Duration round_trip);
  void OnNotWaiting() { waiting_since_ = suspicious_at_ = kNever; }

  Instant NextDial() const {
    return dial_ != Dial::kNone ? kNever : std::min(NextNeed(), doubted_ ? next_doubt_ : kNever);
  }
  void Begin(Instant now);
  // Whether only a reset, which a stranger may have sent, caused the dial that is under way.
  bool is_on_doubt() const { return dial_ == Dial::kOnDoubt; }
  // `error` is empty if the peer answered. The more peers there are, the longer the next pause.
  void End(Instant now, size_t known_peers, std::string error);

 private:
  enum class Dial : uint8_t { kNone, kNeeded, kOnDoubt };

  // When to dial for a reason of our own, which a reset is not.
  Instant NextNeed() const {
    if (state_ == State::kConnected) {
      return held() ? std::min(review_at_, std::max(pause_ends_, suspicious_at_)) : review_at_;
    }
    return state_ == State::kDown && (held() || owed_) ? pause_ends_ : kNever;
  }

  State state_ = State::kDown;
  Dial dial_ = Dial::kNone;
  bool owed_ = false;
  bool doubted_ = false;
  size_t holds_ = 0;
  std::string error_;
  Duration pause_{};
  Instant pause_ends_;
  Instant next_doubt_;
  Instant waiting_since_ = kNever;
  Instant suspicious_at_ = kNever;
  Duration review_pause_{};
  Instant review_at_ = kNever;
};

}  // namespace weft::gateway
