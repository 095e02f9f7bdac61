// The steps of the engine that every message takes. engine.h includes this.
#pragma once

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/endpoint/engine.h"

namespace weft {

inline PeerState* Engine::Find(Peer peer) const {
  if (peer.index >= peers_.size()) return nullptr;
  PeerState* state = peers_[peer.index].get();
  return state->handle == peer ? state : nullptr;
}

[[gnu::always_inline]] inline PeerState* Engine::Lookup(Peer peer) {
  if (peer.index < AddressBook::kFirstIndex) return Find(peer);
  if (const size_t slot = peer.index - AddressBook::kFirstIndex; slot < book_peers_.size()) {
    const BookPeer& known = book_peers_[slot];
    const bool fresh = known.generation == peer.generation &&
                       known.version == book_version_->load(std::memory_order_relaxed);
    if (PeerState* state = fresh ? Find(known.handle) : nullptr) return state;
  }
  return LookupInBook(peer);
}

inline void Engine::Identify(PeerState& peer) {
  if (peer.book_version != book_version_->load(std::memory_order_relaxed)) [[unlikely]] {
    ConsultBook(peer);
  }
}

inline bool Engine::HasSendRoom(const Binding& binding, bool report,
                                uint32_t unfinished_at_target) const {
  // A peer that has stopped polling can fill the queue, so each of the others keeps a few places.
  constexpr uint32_t kPlacesKept = 16;
  if (report && binding.queue->full()) return false;
  const uint32_t unpolled = report ? own_queue_.outbound() : 0;
  return unfinished_sends_ + unpolled < config_.send_queue_size ||
         unfinished_at_target + unpolled < std::min(kPlacesKept, config_.send_queue_size);
}

[[gnu::always_inline]] inline Completion& Engine::NewEntry(Queue& queue, Operation operation,
                                                           uint64_t context, PeerState* peer) {
  if (peer != nullptr) Identify(*peer);
  Completion& entry = queue.Append(operation);
  entry.context = context;
  entry.peer = peer != nullptr ? peer->shown : kAnyPeer;
  entry.user_id = peer != nullptr ? peer->user_id : kNoUserId;
  entry.endpoint = config_.id;
  entry.tag = entry.data = 0;
  entry.buffer = nullptr;
  entry.tagged = entry.has_data = entry.released = false;
  return entry;
}

[[gnu::always_inline]] inline void Engine::Count(Tally* counter, Transport transport,
                                                 Operation operation, uint64_t bytes) {
  const size_t slot = static_cast<size_t>(transport) % EndpointCounters::kTransportSlots;
  EndpointCounters::Traffic& traffic = counters_.traffic[slot][static_cast<size_t>(operation)];
  traffic.operations.Add();
  traffic.bytes.Add(bytes);
  if (counter != nullptr) Advance(*counter);
}

inline Op& Engine::NewOp(Operation operation, uint64_t context) {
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

inline void Engine::PublishLevels() {
  const Queue* sent = BindingOf(Operation::kSend).queue;
  const Queue* received = BindingOf(Operation::kReceive).queue;
  counters_.send_queue_depth.Set(unfinished_sends_);
  counters_.receive_queue_depth.Set(unfinished_receives_);
  counters_.completion_queue_depth.Set(
      (sent != nullptr ? sent->size() : 0) +
      (received != nullptr && received != sent ? received->size() : 0));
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
