#include "dataplane/library/channel/local_channel.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kMaxFailedPairings = 20;
constexpr Duration kAskInterval = milliseconds(100);
// Each further introduction lies unread in the socket of a peer that is stopped, so this doubles.
constexpr Duration kJoinPatience = milliseconds(1000);
constexpr uint32_t kMostDoublings = 5;

Duration PatienceAfter(uint32_t missed_joins) {
  return kJoinPatience * (1 << std::min(missed_joins, kMostDoublings));
}

}  // namespace

LocalChannel::~LocalChannel() {
  if (!paired()) return;
  WithdrawLoans();
  pairing_.HangUp();
}

void LocalChannel::Pair(Pairing pairing) {
  pairing_ = std::move(pairing);
  mine_ = &pairing_.mine();
  theirs_ = &pairing_.theirs();
  writer_ = RingWriter(OutgoingRing(), PairLayout::ShortLapBytes(pairing_.same_domain));
  trim_.emplace(trimmer_, OutgoingRing());
  reader_ =
      RingReader(RingMemory{pairing_.memory.data() + PairLayout::RingOffset(pairing_.peers_side),
                            PairLayout::RingBytes(pairing_.same_domain), &mine_->read_cursor});
  doorbell_ = Doorbell(&theirs_->sleep_flag, pairing_.doorbell());
  if (pairing_.neighbour != nullptr && pairing_.neighbour->wake_hints.data() != nullptr) {
    doorbell_.HintToo(pairing_.neighbour->wake_hints.At<WakeHints>(0), theirs_->hint_bit);
  }
  mine_->sleep_flag.SpareWakers();
  join_deadline_ = RoughlyNow() + PatienceAfter(missed_joins_);
}

void LocalChannel::SetHintBit(uint32_t bit) {
  hint_bit_ = bit;
  mine_->hint_bit.store(bit);
}

bool LocalChannel::ParkIfQuiet() {
  const uint64_t position = reader_.position();
  parked_ = std::exchange(position_when_last_asked_, position) == position &&
            theirs_->sets_hints.load(std::memory_order_relaxed) != 0;
  if (parked_) PrepareToSleep();
  return parked_;
}

void LocalChannel::Unpark() {
  parked_ = false;
  // It gets a whole quiet time before it is parked again.
  position_when_last_asked_ = UINT64_MAX;
  Wake();
}

RingMemory LocalChannel::OutgoingRing() const {
  return {pairing_.memory.data() + PairLayout::RingOffset(pairing_.side),
          PairLayout::RingBytes(pairing_.same_domain), &theirs_->read_cursor};
}

bool LocalChannel::HasUnread() const {
  if (!open_) return false;
  RingReader theirs(OutgoingRing());
  const uint64_t end = theirs.position() + writer_.Unread();
  RingRecord record;
  while (theirs.position() < end && theirs.Peek(record) == RingReader::Peeked::kRecord) {
    if (CarriesMessage(static_cast<RecordKind>(record.kind))) return true;
    theirs.Pop(record);
  }
  return false;
}

void LocalChannel::Unpair() {
  trim_.reset();
  pairing_ = {};
  mine_ = nullptr;
  theirs_ = nullptr;
}

bool LocalChannel::CountFailedPairing() { return ++failed_pairings_ % kMaxFailedPairings == 0; }

[[gnu::noinline]] bool LocalChannel::Connect() {
  Watch();
  // Until the peer holds its half, what we wrote would vanish if the gateway died with it.
  return IsOpen();
}

void LocalChannel::Watch() {
  if (paired() || std::exchange(asked_, true)) return;
  next_ask_ = RoughlyNow() + kAskInterval;
  ask_();
}

bool LocalChannel::TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) {
  const bool answering = !pacer_.answered();
  if (!MaySend(tolerated)) return false;
  trim_->Cover(writer_.Reach(head.size() + rest.size()));
  if (!writer_.WriteAny(static_cast<uint8_t>(kind), head, rest, answering)) return OnFull();
  OnSent();
  return true;
}

bool LocalChannel::HasRoom(size_t size) {
  if (!MaySend(Pressure::kStop)) return false;
  trim_->Cover(writer_.Reach(size));
  return writer_.Reserve(size) != nullptr || OnFull();
}

void LocalChannel::OnCorrupt(ChannelListener& listener) {
  listener.OnPeerLost(peer_, {ErrorCode::kProtocolError, "its ring is corrupt"});
}

LocalChannel::Health LocalChannel::CheckHealth(ChannelListener& listener) {
  const bool has_socket = pairing_.socket.valid();
  if ((!has_socket || Doorbell::Drain(pairing_.socket.get())) && !pairing_.hung_up()) {
    return Health::kAlive;
  }
  // A program with no room for the pair's socket closes it too.
  if (has_socket && reader_.position() == 0 && !IsOpen()) return Health::kNeverJoined;
  // This reads one lap at most, as a peer that only shut its socket could write for ever.
  const uint64_t start = reader_.position();
  while (reader_.position() - start < PairLayout::RingBytes(pairing_.same_domain) &&
         Drain(listener) != 0)
    continue;
  return Health::kDead;
}

void LocalChannel::SetPressure(Pressure pressure) {
  mine_->pressure.store(static_cast<uint32_t>(pressure), std::memory_order_release);
  doorbell_.RingIfAsleep();
}

Instant LocalChannel::Tick(Instant now, bool in_use) {
  if (!in_use || IsOpen()) return kNever;
  if (!paired()) {
    // The request may have died with a gateway, or found the peer between two.
    if (now >= next_ask_) asked_ = false;
    Watch();
    return next_ask_;
  }
  if (now >= join_deadline_) {
    join_deadline_ = now + PatienceAfter(++missed_joins_);
    ask_();
  }
  return join_deadline_;
}

}  // namespace weft
