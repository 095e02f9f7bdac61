// The steps of the engine that every message takes. engine.h includes this.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>

#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {

inline PeerState* Engine::Find(Peer peer) const {
  if (peer.index >= peers_.size()) return nullptr;
  PeerState* state = peers_[peer.index].get();
  return std::bit_cast<uint64_t>(state->handle) == std::bit_cast<uint64_t>(peer) ? state : nullptr;
}

[[gnu::always_inline]] inline PeerState* Engine::Lookup(Peer peer) {
  if (peer.index < AddressVectorCore::kFirstIndex) return Find(peer);
  if (const size_t slot = peer.index - AddressVectorCore::kFirstIndex; slot < book_peers_.size()) {
    const BookPeer& known = book_peers_[slot];
    if (known.generation == peer.generation &&
        known.version == book_version_->load(std::memory_order_relaxed)) [[likely]] {
      return known.state;
    }
  }
  return LookupInBook(peer);
}

inline bool Engine::IsIdentified(const PeerState& peer) const {
  return peer.book_version == book_version_->load(std::memory_order_relaxed);
}

inline void Engine::Identify(PeerState& peer) {
  if (!IsIdentified(peer)) [[unlikely]] {
    ConsultBook(peer);
  }
}

inline bool Engine::HasSendRoom(const Binding& binding, bool report,
                                uint32_t unfinished_at_target) const {
  // A peer that has stopped polling can fill the queue, so each of the others keeps a few places.
  constexpr uint32_t kPlacesKept = 16;
  if (binding.Refuses(report)) return false;
  const uint32_t unpolled = report ? own_queue_.outbound() : 0;
  return unfinished_sends_ + unpolled < config_.send_queue_size ||
         unfinished_at_target + unpolled < std::min(kPlacesKept, config_.send_queue_size);
}

inline bool Engine::HasReceiveRoom(bool report, uint32_t places) const {
  const size_t unpolled = own_queue_.size() - own_queue_.outbound();
  return unfinished_receives_ + unpolled < places &&
         !BindingOf(Operation::kReceive).Refuses(report);
}

[[gnu::always_inline]] inline Completion& Engine::NewEntry(Queue& queue, Operation operation,
                                                           uint64_t context, PeerState* peer,
                                                           bool tagged, bool has_data) {
  if (peer != nullptr) Identify(*peer);
  Completion& entry = queue.Append(operation);
  StartEntry(entry, operation, context, peer, tagged, has_data);
  return entry;
}

[[gnu::always_inline]] inline void Engine::StartEntry(Completion& entry, Operation operation,
                                                      uint64_t context, const PeerState* peer,
                                                      bool tagged, bool has_data) const {
  entry.context = context;
  entry.peer = peer != nullptr ? peer->shown : kAnyPeer;
  entry.user_id = peer != nullptr ? peer->user_id : kNoUserId;
  entry.tag = entry.data = 0;
  entry.buffer = nullptr;
  // One store, because the program's wide load would have to wait for several narrow ones.
  static_assert(offsetof(Completion, operation) == offsetof(Completion, endpoint) + 4 &&
                offsetof(Completion, tagged) == offsetof(Completion, endpoint) + 5 &&
                offsetof(Completion, has_data) == offsetof(Completion, endpoint) + 6 &&
                offsetof(Completion, released) == offsetof(Completion, endpoint) + 7);
  const uint64_t last_word = config_.id | uint64_t{static_cast<uint8_t>(operation)} << 32 |
                             uint64_t{tagged} << 40 | uint64_t{has_data} << 48;
  std::memcpy(reinterpret_cast<std::byte*>(&entry) + offsetof(Completion, endpoint), &last_word,
              sizeof last_word);
}

[[gnu::always_inline]] inline void Engine::Count(Counter* counter, Transport transport,
                                                 Operation operation, uint64_t bytes) {
  const size_t slot = static_cast<size_t>(transport) % EndpointCounters::kTransportSlots;
  EndpointCounters::Traffic& traffic = counters_.traffic[slot][static_cast<size_t>(operation)];
  traffic.operations.Add();
  traffic.bytes.Add(bytes);
  if (counter != nullptr) Advance(*counter);
}

[[gnu::always_inline]] inline Op& Engine::NewOp(Operation operation, uint64_t context) {
  Op& op = ops_.Acquire();
  op.peer = kAnyPeer;
  op.tag = op.ignore = op.buffer_size = 0;
  op.context = context;
  op.buffer = nullptr;
  op.serial = ++last_serial_;
  op.operation = operation;
  op.stage = Op::Stage::kNew;
  op.tagged = op.report = op.plain = op.multi = false;
  if (op.outbound()) ++unfinished_sends_;
  return op;
}

[[gnu::always_inline]] inline void Engine::PublishLevels() {
  EndpointCounters& counters = counters_;
  const Queue* second = depth_queues_[1];
  counters.completion_queue_depth.Set(depth_queues_[0]->size() + (second ? second->size() : 0));
  counters.send_queue_depth.Set(unfinished_sends_);
  counters.receive_queue_depth.Set(unfinished_receives_);
}

// How many records to take from a ring now. A program whose receives have all completed is about to
// post more. A whole batch would be held as unexpected, complete those at once, and so for ever.
inline size_t Engine::BatchLimit(size_t most) const {
  const Queue* queue = BindingOf(Operation::kReceive).queue;
  if (unfinished_receives_ != 0 || queue == nullptr) return most;
  const size_t unpolled = queue->size() - queue->outbound();
  return unpolled == 0 ? most : std::clamp<size_t>(unpolled / 4, 1, most);
}

// What follows the local rings, which gave `work`.
[[gnu::always_inline]] inline size_t Engine::EndPass(size_t work) {
  if (uplink_.HasWork() || !backlog_.empty() || has_chores_ || config_.mailbox->has_mail() ||
      paired_.any()) {
    work += ProgressBeyondRings();
  }
  if (armed_ && work != 0) [[unlikely]] {
    Disarm();
  }
  return work;
}

[[gnu::always_inline]] inline size_t Engine::Progress() {
  size_t work = 0;
  for (LocalChannel* channel : paired_.polled()) {
    if (channel->HasRecord()) work += Drain(*channel);
  }
  return EndPass(work);
}

[[gnu::always_inline]] inline void Engine::CountPoll() {
  if (++polls_ == next_clock_poll_) [[unlikely]] {
    ReadClock();
  }
}

[[gnu::always_inline]] inline size_t Engine::Poll() {
  const size_t work = Progress();
  CountPoll();
  return work;
}

// A message for a plain receive that has room for it, and that has left the matcher.
[[gnu::always_inline]] inline void Engine::DeliverPlainly(Op& receive, PeerState& peer,
                                                          const Arrival& arrival,
                                                          ConstBytes message) {
  const Binding& binding = BindingOf(Operation::kReceive);
  std::byte* const buffer = receive.buffer;
  if (receive.report) {
    Completion& entry =
        NewEntry(*binding.queue, Operation::kReceive, receive.context, &peer,
                 arrival.Has(MessageFlags::kTagged), arrival.Has(MessageFlags::kData));
    entry.size = entry.message_size = message.size();
    entry.tag = arrival.tag;
    entry.data = arrival.data;
    entry.buffer = buffer;
  }
  if (receive.peer.generation != 0) --peer.unfinished_receives;
  --unfinished_receives_;
  ops_.Release(receive);
  Count(binding.counter, arrival.transport, Operation::kReceive, message.size());
  // Last, so that little has to outlive the call.
  CopyArrival(buffer, message.data(), message.size());
}

template <typename Void>
Result<uint64_t> Engine::TotalSize(const BasicBuffers<Void>& buffers) {
  if (buffers.pieces().size() > kMaxPieces) {
    return Status(
        ErrorCode::kInvalidArgument,
        Concat("a list has ", kMaxPieces, " buffers at most, not ", buffers.pieces().size()));
  }
  uint64_t size = 0;
  for (const BasicBuffer<Void>& piece : buffers.pieces()) {
    if (piece.data() == nullptr && piece.size() != 0) {
      return Status(ErrorCode::kInvalidArgument,
                    Concat("the buffer is null but has a size of ", piece.size(), " bytes"));
    }
    if (!RangeFits(size, piece.size(), INT64_MAX)) {
      return Status(ErrorCode::kInvalidArgument,
                    Concat("a buffer of ", piece.size(), " bytes is larger than any memory"));
    }
    size += piece.size();
  }
  return size;
}

}  // namespace weft
