#include "dataplane/library/channel/local_channel.h"

#include <sys/mman.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "dataplane/base/unix_socket.h"

namespace weft {
namespace {

using std::chrono::milliseconds;

constexpr size_t kMaxSharedRegions = 1024;
constexpr size_t kMaxPacketsRead = 1024;
constexpr uint32_t kMaxFailedPairings = 20;
constexpr size_t kMaxSpares = 16;
constexpr Duration kAskInterval = milliseconds(100);
// How long the memory of a region that its owner closed may stay mapped in a sleeping peer.
constexpr Duration kUnmapInterval = milliseconds(1000);

// A packet on the socket, from a peer that will not join.
constexpr std::string_view kLacksMemory = "memory";

// A packet on the socket, with the region's descriptor.
struct SharedRegion {
  RegionKey key;
  uint64_t size;
};

}  // namespace

LocalChannel::LocalChannel(ChannelEvents& events, PeerState& peer, std::function<void()> ask)
    : events_(events), peer_(peer), ask_(std::move(ask)) {}

LocalChannel::~LocalChannel() {
  if (paired()) WithdrawLoans();
}

void LocalChannel::Pair(Pairing pairing) {
  pairing_ = std::move(pairing);
  const Mapping& memory = pairing_.memory;
  const size_t side = pairing_.side;
  const size_t other = pairing_.socket.valid() ? 1 - side : side;
  mine_ = &memory.At<PairSide>(PairLayout::SideOffset(side));
  theirs_ = &memory.At<PairSide>(PairLayout::SideOffset(other));
  writer_ = RingWriter(OutgoingRing());
  reader_ = RingReader(RingMemory{memory.data() + PairLayout::RingOffset(other),
                                  PairLayout::kRingBytes, &mine_->read_cursor});
  bounce_out_ = memory.data() + PairLayout::BounceOffset(side);
  bounce_in_ = memory.data() + PairLayout::BounceOffset(other);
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

[[gnu::noinline]] void LocalChannel::OnCorrupt() {
  events_.OnPeerLost(peer_, {ErrorCode::kProtocolError, "its ring is corrupt"});
}

LocalChannel::Health LocalChannel::CheckSocket() {
  if (ReadSocket()) return Health::kAlive;
  if (reader_.position() == 0 && !open_ && !Open()) return Health::kNeverJoined;
  // One lap at most: a peer that only shut its socket could write for ever.
  const uint64_t start = reader_.position();
  const auto deliver =
      std::bind_front(&ChannelEvents::OnRecord, &events_, std::ref(peer_), Transport::kShm);
  while (reader_.position() - start < PairLayout::kRingBytes && Drain(deliver) != 0) continue;
  return Health::kDead;
}

bool LocalChannel::ReadSocket() {
  const DescriptorGuard guard;
  for (size_t i = 0; i < kMaxPacketsRead; ++i) {
    const Result<Packet> packet = ReceivePacket(socket());
    if (!packet.ok()) return packet.status().code() != ErrorCode::kClosed;
    peer_lacks_memory_ |= packet->bytes == kLacksMemory;
    ConstBytes bytes = std::as_bytes(std::span(packet->bytes));
    SharedRegion region{};
    // Another domain's file could be truncated under us, so we never map one.
    if (!pairing_.same_domain || packet->fds.size() != 1 || !Take(bytes, region)) continue;
    if (shared_by_peer_.size() >= kMaxSharedRegions) continue;
    Result<RegionMapping> mapping = RegionMapping::Map(packet->fds[0].get(), region.size);
    if (!mapping.ok()) continue;
    // The program never asked for this memory, so its core dumps and its children do without.
    for (const int advice : {MADV_DONTDUMP, MADV_DONTFORK}) {
      madvise(mapping->mapping()->data(), mapping->mapping()->size(), advice);
    }
    shared_by_peer_.insert_or_assign(region.key, *std::move(mapping));
  }
  return true;
}

void LocalChannel::SetPressure(Pressure pressure) {
  mine_->pressure.store(static_cast<uint32_t>(pressure), std::memory_order_release);
  doorbell_.RingIfAsleep();
}

bool LocalChannel::Share(const std::shared_ptr<const RegionHandle>& region) {
  // A region that was closed and opened again may have other memory under the same key.
  if (const auto shared = shared_with_peer_.find(region->key); shared != shared_with_peer_.end()) {
    if (!shared->second.expired()) return true;
    shared_with_peer_.erase(shared);
  }
  if (shared_with_peer_.size() >= kMaxSharedRegions) return false;
  const SharedRegion packet{region->key, region->size};
  const int fd = region->fd.get();
  if (!SendPacket(socket(), {reinterpret_cast<const char*>(&packet), sizeof packet}, {&fd, 1})
           .ok()) {
    return false;
  }
  shared_with_peer_.emplace(region->key, region);
  return true;
}

std::optional<Loan> LocalChannel::LendInPlace(Op& send, bool announcing) {
  // A descriptor opens the whole region, so it goes only to those who could open it by name.
  const bool allowed = pairing_.same_domain && send.region && send.region->domain_may_map;
  if (!announcing || !allowed || !Share(send.region)) return std::nullopt;
  return Loan{send.region->key, send.OffsetInRegion(), send.length};
}

std::optional<Loan> LocalChannel::LendCopy(Op& send) {
  if (slots_filled_ - theirs_->slots_freed.load(std::memory_order_acquire) >= PairLayout::kSlots) {
    return std::nullopt;
  }
  const Loan loan{.offset = slots_filled_ % PairLayout::kSlots * PairLayout::kSlotBytes,
                  .length = std::min(PairLayout::kSlotBytes, send.length - send.announced)};
  const auto copy = [&](ConstBytes piece, uint64_t done) {
    copy_to_bounce_(bounce_out_ + loan.offset + done, piece.data(), piece.size());
  };
  if (!send.ForEachPiece(send.announced, loan.length, copy)) return std::nullopt;
  ++slots_filled_;
  return loan;
}

Channel::Fetched LocalChannel::Fetch(const Loan& loan, Op& receive) {
  return loan.key == 0 ? FetchFromBounce(loan, receive) : FetchFromRegion(loan, receive);
}

void LocalChannel::Skip(const Loan& loan) {
  if (loan.key != 0) return;
  mine_->slots_freed.store(++slots_emptied_, std::memory_order_release);
  doorbell_.RingIfAsleep();
}

Channel::Fetched LocalChannel::FetchFromBounce(const Loan& loan, Op& receive) {
  if (!RangeFits(loan.offset, loan.length, PairLayout::kSlots * PairLayout::kSlotBytes)) {
    return Fetched::kOutOfReach;
  }
  receive.CopyIn(receive.announced, {bounce_in_ + loan.offset, loan.length});
  // Slot by slot, so that the sender fills one while we empty the next.
  Skip(loan);
  return Fetched::kDone;
}

Channel::Fetched LocalChannel::FetchFromRegion(const Loan& loan, Op& receive) {
  auto region = shared_by_peer_.find(loan.key);
  if ((region == shared_by_peer_.end() || !region->second.IsLive(loan.key)) &&
      pairing_.same_domain) {
    ReadSocket();
    region = shared_by_peer_.find(loan.key);
  }
  if (region == shared_by_peer_.end()) return Fetched::kOutOfReach;
  const ConstBytes bytes = region->second.bytes();
  const uint64_t start = RegionOffset::Plain(loan.offset);
  if (!RangeFits(start, loan.length, bytes.size())) return Fetched::kOutOfReach;
  receive.CopyIn(receive.announced, bytes.subspan(start, loan.length));
  std::atomic_thread_fence(std::memory_order_acquire);
  // The sender found the region whole, and any fill since has begun another generation.
  if (!RegionOffset::IsIn(GenerationOf(region->second.stamp()), loan.offset)) {
    return Fetched::kRefilled;
  }
  return theirs_->closed.load() == 0 ? Fetched::kDone : Fetched::kWithdrawn;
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
  std::erase_if(shared_with_peer_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(shared_by_peer_,
                [](const auto& entry) { return !entry.second.IsLive(entry.first); });
  return shared_by_peer_.empty() ? kNever : now + kUnmapInterval;
}

}  // namespace weft
