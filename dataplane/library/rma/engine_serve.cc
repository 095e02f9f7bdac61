// The engine as the target of its peers' requests.
#include <algorithm>
#include <atomic>

#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

// More than the longest send queue and the requests under way.
constexpr uint32_t kMaxNotificationsDespiteCrowding = (1 << 20) + kRequestBudget;

constexpr Operation AsServed(Operation operation) {
  constexpr int kDistance =
      static_cast<int>(Operation::kRemoteRead) - static_cast<int>(Operation::kRead);
  return static_cast<Operation>(static_cast<int>(operation) + kDistance);
}
static_assert(AsServed(Operation::kFetchAtomic) == Operation::kRemoteFetchAtomic);

bool IsSound(const Request& request) {
  if (request.operation == Operation::kRead || request.operation == Operation::kWrite) return true;
  const bool fetches = request.atomic.fetches != 0;
  return request.operation == (fetches ? Operation::kFetchAtomic : Operation::kAtomic) &&
         request.atomic.valid();
}

}  // namespace

bool Engine::OnRanges(PeerState& peer, uint64_t id, size_t count, ConstBytes& record) {
  // Those of a request that was cancelled half way.
  if (std::exchange(peer.ranges_for, id) != id) peer.ranges.clear();
  if (peer.ranges.size() + count > kMaxPieces) return false;
  for (size_t i = 0; i < count; ++i) {
    if (!Take(record, peer.ranges.emplace_back())) return false;
  }
  return true;
}

bool Engine::OnRequest(PeerState& peer, const Request& request, ConstBytes rest) {
  if (!closed_.ok()) return true;
  if (!IsSound(request) || request.ranges == 0 ||
      !OnRanges(peer, request.id, request.ranges, rest)) {
    return false;
  }
  const uint64_t weight = RequestWeight(peer.ranges.size());
  if (peer.weight_held + weight > kRequestBudget) return false;
  peer.weight_held += weight;

  Op& op = NewOp(AsServed(request.operation), 0);
  SetPeer(op, peer.handle);
  op.peer_op = request.id;
  op.weight = weight;
  op.atomic = request.atomic;
  op.notice = (request.flags & Request::kNotice) != 0;
  op.has_data = (request.flags & Request::kData) != 0;
  op.data = request.data;
  op.transport = peer.channel->transport();
  const Binding& written = BindingOf(Operation::kRemoteWrite);
  op.fault = OpenRanges(op, op.notice ? std::span<const RemoteRange>() : peer.ranges);
  if (op.fault == Fault::kNone && op.has_data && !written.queue && !written.counter) {
    op.fault = Fault::kNothingBound;
  }
  op.length = op.message_size = op.notice ? peer.ranges[0].size : op.buffer_size;
  peer.ranges.clear();
  if (peer.ranges.capacity() > kRangesPerRecord) peer.ranges.shrink_to_fit();

  if (op.fault != Fault::kNone) {
    Fail(op, FaultStatus(op.fault), false);
  } else if (op.notice) {
    Succeed(op);
  } else {
    // If it is malformed, the peer's loss ends the operation.
    return Serve(peer, op, rest);
  }
  return true;
}

// Makes the ranges the operation's buffer, if every one of them allows it.
Fault Engine::OpenRanges(Op& op, std::span<const RemoteRange> ranges) {
  const bool atomic = op.operation >= Operation::kRemoteAtomic;
  Access wanted = op.operation == Operation::kRemoteRead ? Access::kRead : Access::kWrite;
  if (atomic) wanted = op.atomic.needs();
  if (!Includes(config_.capabilities, atomic ? Capabilities::kAtomics : Capabilities::kRma)) {
    return atomic ? Fault::kNoAtomics : Fault::kNoRma;
  }
  if (Includes(wanted, Access::kRead) && !Includes(config_.classes, Classes::kRemoteRead)) {
    return Fault::kNoRemoteRead;
  }
  if (Includes(wanted, Access::kWrite) && !Includes(config_.classes, Classes::kRemoteWrite)) {
    return Fault::kNoRemoteWrite;
  }
  for (const RemoteRange& range : ranges) {
    const std::shared_ptr<RegisteredMemory>& memory = registrations_.Find(range.key);
    if (memory == nullptr) return Fault::kKey;
    if (!Includes(memory->access, wanted)) return Fault::kRights;
    const uint64_t offset = range.address - memory->base;
    if (range.address < memory->base || !RangeFits(offset, range.size, memory->bytes.size()) ||
        !RangeFits(op.buffer_size, range.size, INT64_MAX)) {
      return Fault::kRange;
    }
    const MutableBytes bytes = memory->bytes.subspan(offset, range.size);
    if (atomic && !op.atomic.Aligned(reinterpret_cast<uintptr_t>(bytes.data()), range.size)) {
      return Fault::kAlignment;
    }
    op.AddSegment(bytes, memory);
  }
  return Fault::kNone;
}

bool Engine::Serve(PeerState& peer, Op& op, ConstBytes rest) {
  // Another thread may be watching this memory, and must see requests take effect in their order.
  std::atomic_thread_fence(std::memory_order_acq_rel);
  const bool bulk = op.length > kMaxOrderedBytes;
  std::vector<std::byte>& answer = op.lists->copy;
  if (op.operation >= Operation::kRemoteAtomic) {
    if (op.length > kMaxAtomicBytes || rest.size() != op.atomic.InputBytes(op.length)) return false;
    if (op.atomic.fetches != 0) answer.resize(op.length);
    op.ForEachPiece(0, op.length, [&](MutableBytes piece, uint64_t done) {
      ApplyAtomicPart(op.atomic, piece, done, rest.data(), op.length, answer.data());
    });
  } else if (op.operation == Operation::kRemoteRead && bulk) {
    op.stage = Op::Stage::kStreaming;
    peer.streaming.PushBack(op);
    backlog_.Include(peer);
    return true;
  } else if (op.operation == Operation::kRemoteRead) {
    answer.resize(op.length);
    op.CopyOut(0, answer);
  } else if (bulk) {
    Loan loan;
    if (!Take(rest, loan)) return false;
    op.stage = Op::Stage::kMoving;
    StartFetching(peer, op, loan);
    return true;
  } else {
    if (rest.size() != op.length) return false;
    op.CopyIn(0, rest);
  }
  op.fault == Fault::kNone ? Succeed(op) : Fail(op, FaultStatus(op.fault), false);
  return true;
}

bool Engine::IsCrowded() const {
  const Queue* queue = BindingOf(Operation::kRemoteWrite).queue;
  return queue != nullptr && queue->full() && closed_.ok();
}

void Engine::FinishServing(Op& op, PeerState* peer) {
  // The peer hears of our closing instead.
  if (!closed_.ok()) return;
  if (!op.status.ok()) {
    CountError(op.status);
    const Fault fault = op.fault != Fault::kNone ? op.fault : Fault::kAbandoned;
    if (peer == nullptr) return;
    SendReply(*peer, RecordKind::kDone, {op.peer_op, op.weight, static_cast<uint64_t>(fault)});
    return;
  }

  Count(BindingOf(op.operation).counter, op.transport, op.operation, op.length);
  const bool writes =
      op.operation == Operation::kRemoteWrite || op.operation == Operation::kRemoteAtomic;
  counted_.clear();
  for (const Segment& segment : op.Lists().segments) {
    Counter* counter = segment.registration->counter.get();
    if (!writes || counter == nullptr || std::ranges::count(counted_, counter) != 0) continue;
    counted_.push_back(counter);
    Advance(*counter);
  }
  Queue* queue = BindingOf(Operation::kRemoteWrite).queue;
  if (op.has_data && queue != nullptr) AddEntry(*queue, op, peer, false);
  if (peer == nullptr || !peer->lost.ok()) return;
  // No entry is ever dropped, so a full queue has the peer refuse its program's next notifications.
  // Those that it has accepted still come, as they would otherwise hold up the reads behind them.
  if (op.has_data && IsCrowded()) {
    if (++peer->notifications_despite_crowding > kMaxNotificationsDespiteCrowding) {
      return OnBrokenProtocol(*peer, "it ignores that the queue for notifications is full");
    }
    if (!std::exchange(peer->told_crowded, true)) SendReply(*peer, RecordKind::kDone, {.value = 1});
    backlog_.Include(*peer);
  }
  SendReply(*peer, RecordKind::kDone, {op.peer_op, op.weight}, op.lists->copy);
}

}  // namespace weft
