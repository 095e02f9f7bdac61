#include "dataplane/library/channel/local_channel.h"

#include <string_view>
#include <utility>

namespace weft {
namespace {

using std::chrono::milliseconds;

constexpr size_t kMaxPacketsRead = 1024;
constexpr uint32_t kMaxFailedPairings = 20;
constexpr size_t kMaxSpares = 16;
constexpr Duration kAskInterval = milliseconds(100);

// A packet on the socket, from a peer that will not join.
constexpr std::string_view kLacksMemory = "memory";

}  // namespace

LocalChannel::~LocalChannel() {
  if (paired()) WithdrawLoans();
}

void LocalChannel::Pair(Pairing pairing) {
  pairing_ = std::move(pairing);
  const Mapping& memory = pairing_.memory;
  const size_t side = pairing_.side;
  const size_t other = peers_side();
  mine_ = &memory.At<PairSide>(PairLayout::SideOffset(side));
  theirs_ = &memory.At<PairSide>(PairLayout::SideOffset(other));
  writer_ = RingWriter(OutgoingRing());
  reader_ = RingReader(RingMemory{memory.data() + PairLayout::RingOffset(other),
                                  PairLayout::kRingBytes, &mine_->read_cursor});
  doorbell_ = Doorbell(&theirs_->sleep_flag, socket());
  if (pairing_.wake_hints.data() != nullptr) {
    doorbell_.HintToo(pairing_.wake_hints.At<WakeHints>(0), theirs_->hint_bit);
  }
  mine_->sleep_flag.Adopt();
  mine_->joined.store(1);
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
  return {pairing_.memory.data() + PairLayout::RingOffset(pairing_.side), PairLayout::kRingBytes,
          &theirs_->read_cursor};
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

Status LocalChannel::Unpair() {
  pairing_ = {};
  mine_ = nullptr;
  theirs_ = nullptr;
  // A peer that is out of descriptors never gets the socket, so silence is all that it can send.
  return {ErrorCode::kResourceExhausted,
          std::exchange(peer_lacks_memory_, false)
              ? "it cannot map another channel: its program is at its limit on memory (ulimit -v)"
              : "it has no room for another channel: its program is at its limit on file "
                "descriptors (ulimit -n)"};
}

void LocalChannel::DeclineForLackOfMemory(int socket) {
  SendPacket(socket, kLacksMemory).IgnoreError();
}

bool LocalChannel::CountFailedPairing() { return ++failed_pairings_ % kMaxFailedPairings == 0; }

void LocalChannel::KeepSpare(Pairing pairing) {
  if (theirs_->joined.load() == 0 && spares_.size() < kMaxSpares) {
    spares_.push_back(std::move(pairing));
  }
}

std::optional<Pairing> LocalChannel::TakeSpare() {
  if (spares_.empty()) return std::nullopt;
  Pairing first = std::move(spares_.front());
  spares_.erase(spares_.begin());
  return first;
}

[[gnu::noinline]] bool LocalChannel::Open() {
  Watch();
  // Until the peer holds its half, what we wrote would vanish if the gateway died with it.
  open_ = paired() && theirs_->joined.load(std::memory_order_acquire) != 0;
  return open_;
}

void LocalChannel::Watch() {
  if (paired() || std::exchange(asked_, true)) return;
  next_ask_ = RoughlyNow() + kAskInterval;
  ask_();
}

bool LocalChannel::TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) {
  const bool answering = !pacer_.answered();
  if (!MaySend(tolerated) || !writer_.WriteAny(static_cast<uint8_t>(kind), head, rest, answering)) {
    return false;
  }
  OnSent();
  return true;
}

bool LocalChannel::HasRoom(size_t size) {
  return MaySend(Pressure::kStop) && writer_.Reserve(size) != nullptr;
}

void LocalChannel::OnCorrupt(ChannelListener& listener) {
  listener.OnPeerLost(peer_, {ErrorCode::kProtocolError, "its ring is corrupt"});
}

LocalChannel::Health LocalChannel::CheckSocket(ChannelListener& listener) {
  if (ReadSocket()) return Health::kAlive;
  if (reader_.position() == 0 && !open_ && !Open()) return Health::kNeverJoined;
  // This reads one lap at most, as a peer that only shut its socket could write for ever.
  const uint64_t start = reader_.position();
  while (reader_.position() - start < PairLayout::kRingBytes && Drain(listener) != 0) continue;
  return Health::kDead;
}

bool LocalChannel::ReadSocket() {
  const DescriptorGuard guard;
  for (size_t i = 0; i < kMaxPacketsRead; ++i) {
    const Result<Packet> packet = ReceivePacket(socket());
    if (!packet.ok()) return packet.status().code() != ErrorCode::kClosed;
    peer_lacks_memory_ |= packet->bytes == kLacksMemory;
    if (on_packet_) on_packet_(*packet);
  }
  return true;
}

void LocalChannel::SetPressure(Pressure pressure) {
  mine_->pressure.store(static_cast<uint32_t>(pressure), std::memory_order_release);
  doorbell_.RingIfAsleep();
}

Instant LocalChannel::Tick(Instant now, bool in_use) {
  if (!paired()) {
    if (!in_use) return kNever;
    // The request may have died with a gateway, or found the peer between two.
    if (now >= next_ask_) asked_ = false;
    Watch();
    return next_ask_;
  }
  if (!spares_.empty() && theirs_->joined.load() != 0) spares_.clear();
  return kNever;
}

}  // namespace weft
