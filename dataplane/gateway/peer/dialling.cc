#include "dataplane/gateway/peer/dialling.h"

#include <utility>

namespace weft::gateway {
namespace {

// The pause between dials doubles from the first of these to the second. Both are short, so that a
// restarted gateway is found soon after it listens.
constexpr Duration kFirstDialPause = std::chrono::milliseconds(2);
constexpr Duration kLongestDialPause = std::chrono::milliseconds(50);
// This is added for each known peer, which keeps all redialling together under a thousand a second.
constexpr Duration kDialPausePerPeer = std::chrono::milliseconds(1);
// A peer that owes an answer for this long is asked by gRPC whether it still has the connection.
// That finds a killed gateway's successor sooner than retransmissions, which back off.
constexpr Duration kSuspiciousSilence = std::chrono::milliseconds(100);
// This bounds the handshakes that forged resets can cause.
constexpr Duration kDoubtPause = std::chrono::milliseconds(250);
// A better transport that has failed for long is likely to go on failing, so reviews grow rarer.
constexpr Duration kFirstReviewPause = std::chrono::seconds(2);
constexpr Duration kLongestReviewPause = std::chrono::seconds(60);

}  // namespace

bool Dialling::has_backed_off() const { return pause_ > kFirstDialPause; }

void Dialling::OnConnected(Instant now, bool wants_review) {
  state_ = State::kConnected;
  owed_ = false;
  review_pause_ = kFirstReviewPause;
  review_at_ = wants_review ? now + review_pause_ : kNever;
}

void Dialling::OnSessionEnded() {
  state_ = State::kDown;
  doubted_ = false;
  review_at_ = kNever;
  OnNotWaiting();
}

void Dialling::OnGivenUp() {
  pause_ = {};
  owed_ = false;
}

void Dialling::OnWaiting(Instant now, Instant last_heard, Duration round_trip) {
  waiting_since_ = std::min(waiting_since_, now);
  suspicious_at_ = std::max(waiting_since_, last_heard) + kSuspiciousSilence + 4 * round_trip;
}

void Dialling::Begin(Instant now) {
  dial_ = now < NextNeed() ? Dial::kOnDoubt : Dial::kNeeded;
  if (std::exchange(doubted_, false)) next_doubt_ = now + kDoubtPause;
  owed_ = false;
}

void Dialling::End(Instant now, size_t known_peers, std::string error) {
  dial_ = Dial::kNone;
  error_ = std::move(error);
  const Duration longest =
      kLongestDialPause + kDialPausePerPeer * static_cast<int64_t>(known_peers);
  pause_ = std::clamp(2 * pause_, kFirstDialPause, longest);
  pause_ends_ = now + pause_;
  if (now >= review_at_) {
    review_pause_ = std::min(2 * review_pause_, kLongestReviewPause);
    review_at_ = now + review_pause_;
  }
}

}  // namespace weft::gateway
