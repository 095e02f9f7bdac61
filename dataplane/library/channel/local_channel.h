#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "dataplane/formats/pair_layout.h"
#include "dataplane/library/channel/channel.h"
#include "dataplane/library/channel/pairing.h"
#include "dataplane/library/channel/ring_trim.h"
#include "dataplane/library/channel/stream_pacer.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"

namespace weft {

// A channel to an endpoint of this node: two rings, with no gateway on the path. A socket beside
// them carries wake-ups, and its hang-up tells of the peer's death.
class LocalChannel final : public Channel {
 public:
  // `ask` requests an introduction from the gateway. `trimmer` may be null.
  LocalChannel(PeerState& peer, Trimmer* trimmer, std::function<void()> ask)
      : peer_(peer), trimmer_(trimmer), ask_(std::move(ask)) {}
  ~LocalChannel() override;

  // Starts to use a pairing that we have joined.
  void Pair(Pairing pairing);
  bool paired() const { return mine_ != nullptr; }
  // Whether the peer has joined it too. From then on the pairing stays.
  bool IsOpen() { return open_ || (open_ = paired() && pairing_.joined_by_both()); }

  bool HasRecord() { return !pacer_.Resting(reader_) && reader_.HasRecord(); }
  static constexpr size_t kBatchRecords = 64;
  // Passes up to `most` records to a ChannelListener, and returns their number. It is a template so
  // that a listener of a final class is inlined.
  template <typename Listener>
  size_t Drain(Listener& listener, size_t most = kBatchRecords);
  // Reads records of one kind and one line, for as long as wanted() and then take(record) are true.
  // Neither may use the channel. A record that is declined stays in the ring.
  template <typename Wanted, typename Take>
  size_t DrainLines(RecordKind kind, Wanted wanted, Take take);
  // The kind of the record that HasRecord has seen. The peer may change it at any time.
  RecordKind NextKind() const { return static_cast<RecordKind>(reader_.NextKind()); }
  PeerState& peer() const { return peer_; }

  enum class Health : uint8_t { kAlive, kNeverJoined, kDead };
  // Reads the pair's socket, if it has one. By kDead, all that the peer sent has been delivered.
  Health CheckHealth(ChannelListener& listener);
  // Forgets a pairing that the peer never joined, and so that nobody has written.
  void Unpair();
  // Counts a pairing that one of the two had no room for. True each time that has gone on for long
  // enough to be reported.
  bool CountFailedPairing();

  // Tells the peer that we are closing: it sends no more, and distrusts what we lent in place.
  void WithdrawLoans() const {
    mine_->closed.store(1);
    // The program's next stores to those buffers must not overtake it, as on arm64 they could.
    std::atomic_thread_fence(std::memory_order_release);
  }

  void PrepareToSleep() {
    pacer_.Reset();
    mine_->sleep_flag.Raise();
  }
  void Wake() const { mine_->sleep_flag.Lower(); }

  // The mover shares the pair's memory with the channel.
  const Pairing& pairing() const { return pairing_; }
  PairSide& mine() const { return *mine_; }
  const PairSide& theirs() const { return *theirs_; }
  void WakePeer() const { doorbell_.RingIfAsleep(); }

  // PairedChannels parks quiet channels with these.
  void SetHintBit(uint32_t bit);
  uint32_t hint_bit() const { return hint_bit_; }
  // Parks it if no record has come since the last call, and its peer sets wake hints.
  bool ParkIfQuiet();
  bool parked() const { return parked_; }
  bool WasRung() const { return !mine_->sleep_flag.raised(); }
  void Unpark();

  Transport transport() const override { return Transport::kShm; }
  bool TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) override;
  // Returns room for a message of one line, if the peer is there and asks for no restraint.
  std::byte* ReserveLine() const {
    // A writer has no line at hand before its first record, so `theirs_` is set.
    std::byte* room = writer_.ReserveLine();
    return room != nullptr && (theirs_->closed.load(std::memory_order_relaxed) |
                               theirs_->pressure.load(std::memory_order_relaxed)) == 0
               ? room
               : nullptr;
  }
  void CommitLine(std::byte* room, RecordKind kind, size_t size) {
    writer_.CommitLine(room, static_cast<uint8_t>(kind), size);
  }
  // Call this after each record.
  void OnSent() {
    pacer_.Reset();
    doorbell_.RingIfAsleep();
  }
  bool connected() const override { return open_; }
  bool HasRoom(size_t size) override;
  void Watch() override;
  Pressure pressure() const override {
    if (!open_) return Pressure::kNone;
    const uint32_t asked = theirs_->pressure.load(std::memory_order_relaxed);
    return static_cast<Pressure>(std::min(asked, static_cast<uint32_t>(Pressure::kStop)));
  }
  void SetPressure(Pressure pressure) override;
  bool HasUnread() const override;
  Instant Tick(Instant now, bool in_use) override;

 private:
  bool MaySend(Pressure tolerated) {
    return (open_ || Connect()) && theirs_->closed.load(std::memory_order_relaxed) == 0 &&
           pressure() <= tolerated;
  }
  void OnRead(size_t records, size_t lines_of_last, bool caught_up) {
    pacer_.OnRead(reader_, records, lines_of_last, caught_up);
    reader_.Release();
    doorbell_.RingIfAsleep();
  }
  // The writer may have added padding, which the reader must pass to make room. Returns false.
  bool OnFull() const {
    doorbell_.RingIfAsleep();
    return false;
  }
  [[gnu::noinline]] void OnCorrupt(ChannelListener& listener);
  bool Connect();
  RingMemory OutgoingRing() const;

  RingReader reader_;
  StreamPacer pacer_;
  RingWriter writer_;
  Doorbell doorbell_;
  PairSide* mine_ = nullptr;
  PairSide* theirs_ = nullptr;
  bool open_ = false;  // The peer has joined.

  PeerState& peer_;
  Pairing pairing_;
  Trimmer* const trimmer_;
  std::optional<RingTrim> trim_;

  std::function<void()> ask_;
  bool asked_ = false;
  Instant next_ask_;
  // A peer that has not joined by then may have missed its introduction.
  Instant join_deadline_;
  uint32_t missed_joins_ = 0;
  uint32_t failed_pairings_ = 0;

  bool parked_ = false;
  uint32_t hint_bit_ = 0;
  uint64_t position_when_last_asked_ = 0;
};

template <typename Listener>
size_t LocalChannel::Drain(Listener& listener, size_t most) {
  size_t count = 0;
  RingRecord record;
  bool more = true;
  for (; more && count < most; ++count) {
    const RingReader::Peeked peeked = reader_.Peek(record);
    if (peeked != RingReader::Peeked::kRecord) {
      if (peeked == RingReader::Peeked::kCorrupt) OnCorrupt(listener);
      break;
    }
    // The record stays readable, because the writer gets its room only at Release.
    reader_.Pop(record);
    more = listener.OnRecord(peer_, Transport::kShm, static_cast<RecordKind>(record.kind),
                             record.payload);
  }
  OnRead(count, RingMemory::Footprint(record.payload.size()) / kCacheLine, more && count < most);
  return count;
}

template <typename Wanted, typename Take>
size_t LocalChannel::DrainLines(RecordKind kind, Wanted wanted, Take take) {
  // A copy stays in registers.
  RingReader reader = reader_;
  ConstBytes record;
  if (!wanted() || !reader.PeekLine(static_cast<uint8_t>(kind), record)) return 0;
  // A peer that got an answer last time is likely to get one now, and its line can cross meanwhile.
  if (pacer_.answered()) writer_.ClaimNext();
  bool caught_up = false;
  while (take(record)) {
    reader.PopLine();
    // A look at the next line would wait for the writer's core.
    if (!wanted()) break;
    if (!reader.PeekLine(static_cast<uint8_t>(kind), record)) {
      caught_up = !reader.HasRecord();
      break;
    }
  }
  const uint64_t start = std::exchange(reader_, reader).position();
  const size_t count = (reader.position() - start) / kCacheLine;
  if (count != 0) OnRead(count, 1, caught_up);
  return count;
}

}  // namespace weft
