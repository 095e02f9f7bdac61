#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/list.h"
#include "dataplane/formats/channel_records.h"
#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/buffers/registered_memory.h"
#include "weft/operations.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

struct Lane;
struct LibraryRoute;
class Counter;

// One piece of an operation's local memory.
struct Segment {
  MutableBytes bytes;
  uint64_t start = 0;                              // Within the whole.
  std::shared_ptr<RegisteredMemory> registration;  // If a peer reaches it: use it to touch it.
  std::shared_ptr<const RegionHandle> region;      // If it lies in one.
  uint64_t generation = 0;                         // Of `region`, if the bytes come from there.
};

// What few operations need. It stays with its Op, so that a steady load allocates nothing.
struct OpLists {
  std::vector<Segment> segments;
  std::vector<RemoteRange> ranges;
  std::vector<ConstBytes> inputs;  // An atomic's operands and compare values, until it starts.
  std::vector<std::byte> copy;     // Then those; or an inject's bytes; or what a peer fetched.
};

// An operation that could not finish at once: the program's, or our half of a peer's.
struct Op {
  enum class Stage : uint8_t {
    kNew,
    kTriggered,     // In its counter.
    kHeld,          // In its lane, behind a fence.
    kPosted,        // A receive, in the matcher.
    kWaiting,       // A send, in its peer's queue.
    kRequesting,    // In its peer's queue of requests.
    kAnnounced,     // Its envelope has gone.
    kStreaming,     // It has pieces to lend, in its peer's queue.
    kTransmitting,  // Sent, and in its peer's queue until the channel has passed `mark`.
    kMoving,        // Bytes are coming to it, or a gateway is at work.
    kEnding,        // Completes once nothing refers to it.
  };
  // Who touches the memory at the other end.
  enum class Way : uint8_t { kPeer, kMapping, kGateway };

  // A plain receive sets only these, and leaves the rest clear. They come first, and together.
  ListLinks<Op> links;
  uint64_t id = 0;
  Peer peer;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  uint64_t order = 0;  // Among posted receives; 0 until the matcher indexes it.
  uint64_t context = 0;
  std::byte* buffer = nullptr;  // Null if `scattered`.
  uint64_t buffer_size = 0;
  uint64_t serial = 0;  // In the order posted.
  Operation operation = Operation::kNone;
  Stage stage = Stage::kNew;
  bool tagged = false;
  bool report = false;  // A success makes an entry.
  bool plain = false;
  bool multi = false;
  uint8_t table = 0;  // The matcher's, once indexed.

  Way way = Way::kPeer;
  Transport transport = Transport::kNone;
  CompletionLevel level = CompletionLevel::kInject;
  Fault fault = Fault::kNone;  // Of a peer's request.
  AtomicSpec atomic;
  bool scattered = false;
  bool has_data = false;
  bool inject = false;
  bool fence = false;
  bool silent = false;        // It shows in no queue or counter.
  bool running = false;       // Its lane counts it.
  bool aside = false;         // So does `running_aside`.
  bool probing = false;       // Its copies only check its ranges.
  bool outdated = false;      // Its read named a generation that the region has left behind.
  bool reread = false;        // It has begun again for that reason, which it does only once.
  bool from_regions = false;  // It sends or writes bytes that lie in a region.
  bool refilled = false;      // A fill has touched those since it began.
  bool notice = false;        // It is done but for telling the peer.
  bool awaits_done = false;   // From the peer.
  bool owes_receipt = false;  // To the peer.
  uint32_t loans = 0;         // Lent to the peer and not yet returned.
  uint32_t pins = 0;          // Commands during which the gateway may touch its memory.
  uint32_t parts = 0;         // Unfinished copies, or the unfinished messages of a multi-receive.
  uint32_t mark = 0;
  uint64_t data = 0;
  uint64_t min_free = 0;
  uint64_t threshold = 0;

  uint64_t message_size = 0;
  uint64_t length = 0;     // Bytes to move: the message, or as much of it as fits.
  uint64_t announced = 0;  // Bytes covered by loans so far, or ranges sent ahead of its request.
  uint64_t moved = 0;
  uint64_t announced_key = 0;  // Of the loan in the envelope.
  uint64_t peer_op = 0;        // The id of the other half or of the AtomicTask, or 0.
  uint64_t weight = 0;         // Of a peer's request.
  uint64_t generation = 0;     // Of the region that its bytes come from: `target` or `region`.
  Instant sampled_at;          // When it was posted, if its latency is to be counted.
  Status status;
  Op* parent = nullptr;           // The multi-receive whose buffer it fills.
  LibraryRoute* route = nullptr;  // If the way is kGateway.
  Lane* node = nullptr;           // If it has a `target`.
  ListLinks<Op> node_links;
  std::shared_ptr<Counter> trigger;
  std::shared_ptr<const RegionHandle> region;  // Holds `buffer`, if any does.
  std::shared_ptr<const RegionHandle> target;
  std::unique_ptr<OpLists> lists;

  // Posted by the program, and takes a place in the send queue.
  bool outbound() const { return operation != Operation::kReceive && !served(); }
  bool served() const { return operation >= Operation::kRemoteRead; }
  bool is_atomic() const {
    return operation == Operation::kAtomic || operation == Operation::kFetchAtomic;
  }

  OpLists& Lists() {
    if (lists == nullptr) lists = std::make_unique<OpLists>();
    return *lists;
  }
  void AddSegment(MutableBytes bytes, std::shared_ptr<RegisteredMemory> registration = nullptr);
  template <typename Void>
  void SetBuffers(const BasicBuffers<Void>& buffers);
  // Makes its buffer a copy of what it held.
  void KeepCopy();
  // For a send or a write: notes the generation of each region that holds its bytes. False if one
  // of them is not whole.
  bool NoteSources(RegionFinder& regions);
  // Whether no fill has touched those regions since.
  bool SourcesAreIntact() const;
  bool MayPassOn(uint64_t end);
  // Where its buffer lies in `region`, for those who read it in place.
  uint64_t OffsetInRegion() const { return RegionOffset::In(generation, region->OffsetOf(buffer)); }
  // Back to what a new one is, but for its id and the room of its lists.
  void Clear();

  // Calls visit(memory, bytes before it) over a range of its buffer. If a registration has closed,
  // it stops, sets `fault` and returns false. So it does, setting `refilled`, after the last piece
  // of what a fill has touched: the peer cannot succeed without that piece.
  template <typename Visit>
  bool ForEachPiece(uint64_t offset, uint64_t size, Visit visit);
  bool CopyIn(uint64_t offset, ConstBytes from);
  bool CopyOut(uint64_t offset, MutableBytes to);
};

// Applies an atomic of `size` bytes to the part of its target that starts `done` bytes in. `inputs`
// and `results` are those of the whole.
void ApplyAtomicPart(AtomicSpec spec, MutableBytes part, uint64_t done, const std::byte* inputs,
                     uint64_t size, std::byte* results);

using OpList = List<Op, &Op::links>;

// The operations to one peer, or to the regions of one node, as far as their order goes.
struct Lane {
  OpList held;
  ListLinks<Lane> links;
  uint32_t running = 0;
  uint32_t running_rma = 0;
  uint32_t running_aside = 0;  // Those whose bytes do not travel in the channel's order.
  // A node's: all that have yet to take effect, oldest first.
  List<Op, &Op::node_links> on_regions;
  uint32_t unfinished = 0;
  uint32_t held_fences = 0;  // Among those, in whichever lane.
};

template <typename Void>
void Op::SetBuffers(const BasicBuffers<Void>& buffers) {
  const auto writable = [](BasicBuffer<Void> piece) {
    return MutableBytes(const_cast<std::byte*>(piece.data()), piece.size());
  };
  const auto pieces = buffers.pieces();
  if (pieces.size() == 1) {
    buffer = writable(pieces[0]).data();
    buffer_size = pieces[0].size();
    return;
  }
  for (const BasicBuffer<Void>& piece : pieces) AddSegment(writable(piece));
}

template <typename Visit>
bool Op::ForEachPiece(uint64_t offset, uint64_t size, Visit visit) {
  if (size == 0) return true;
  if (!scattered) {
    visit(MutableBytes(buffer + offset, size), uint64_t{0});
    return !from_regions || MayPassOn(offset + size);
  }
  auto segment = std::partition_point(lists->segments.begin(), lists->segments.end(),
                                      [&](const Segment& s) { return s.start <= offset; });
  --segment;
  for (uint64_t done = 0; done < size; ++segment) {
    const MutableBytes rest = segment->bytes.subspan(offset + done - segment->start);
    const MutableBytes piece = rest.first(std::min<uint64_t>(rest.size(), size - done));
    if (piece.empty()) continue;
    const RegisteredMemory::Use use(segment->registration.get());
    if (!use.valid()) {
      fault = Fault::kKey;
      return false;
    }
    visit(piece, done);
    done += piece.size();
  }
  return !from_regions || MayPassOn(offset + size);
}

}  // namespace weft
