// Requests to a peer's library: accesses to its registrations, and notices of other accesses.
#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

static_assert(sizeof(Request) + kRangesPerRecord * sizeof(RemoteRange) +
                  std::max(kMaxOrderedBytes, 2 * kMaxAtomicBytes) <=
              kMaxChannelPayload);
static_assert(kMaxAtomicBytes <= kMaxOrderedBytes);

bool IsBulk(const Op& op) { return !op.notice && op.length > kMaxOrderedBytes; }

// What follows the ranges.
size_t TailSize(const Op& op) {
  if (op.notice || op.operation == Operation::kRead) return 0;
  if (op.is_atomic()) return op.lists->copy.size();
  return IsBulk(op) ? sizeof(Loan) : op.length;
}

}  // namespace

Status Engine::FaultStatus(Fault fault) {
  constexpr ErrorCode kDenied = ErrorCode::kPermissionDenied;
  switch (fault) {
    case Fault::kKey:
      return {ErrorCode::kInvalidKey, "it has no registration with this key"};
    case Fault::kRange:
      return {ErrorCode::kOutOfRange, "the range lies outside the registration"};
    case Fault::kRights:
      return {kDenied, "the registration's rights forbid it"};
    case Fault::kAlignment:
      return {ErrorCode::kInvalidArgument, "the range is not aligned to the atomic's elements"};
    case Fault::kNoRma:
      return {kDenied, "it was made without the capability \"rma\""};
    case Fault::kNoAtomics:
      return {kDenied, "it was made without the capability \"atomics\""};
    case Fault::kNoRemoteRead:
      return {kDenied, "it was made without the class \"remote_read\""};
    case Fault::kNoRemoteWrite:
      return {kDenied, "it was made without the class \"remote_write\""};
    case Fault::kNothingBound:
      return {ErrorCode::kInvalidArgument,
              "it has neither a queue nor a counter bound for the class \"remote_write\", so the "
              "data has nowhere to go"};
    default:
      return {ErrorCode::kCancelled, "it gave up on the request"};
  }
}

void Engine::StartRequest(PeerState& peer, Op& op) {
  const bool first = peer.requests.empty() && peer.waiting.empty();
  op.stage = Op::Stage::kRequesting;
  peer.requests.PushBack(op);
  if (!first || !peer.lost.ok() || !SendRequest(peer, op)) Stall(peer);
}

bool Engine::SendRequest(PeerState& peer, Op& op) {
  Channel& channel = *peer.channel;
  const uint64_t weight = RequestWeight(op.lists->ranges.size());
  if (peer.weight_sent + weight > kRequestBudget) return false;
  std::span<const RemoteRange> ranges = std::span(op.lists->ranges).subspan(op.announced);
  for (; ranges.size() > kRangesPerRecord; ranges = ranges.subspan(kRangesPerRecord)) {
    const ConstBytes some = std::as_bytes(ranges.first(kRangesPerRecord));
    if (!channel.TrySend(RecordKind::kRanges, Pressure::kStop, AsBytes(op.id), some)) return false;
    op.announced += kRangesPerRecord;
  }
  const size_t size = ranges.size_bytes() + TailSize(op);
  if (!channel.HasRoom(sizeof(Request) + size)) return false;

  std::memcpy(scratch_.data(), ranges.data(), ranges.size_bytes());
  const MutableBytes tail(scratch_.data() + ranges.size_bytes(), TailSize(op));
  const bool bulk_write = IsBulk(op) && op.operation == Operation::kWrite;
  op.announced = 0;
  Loan loan;
  if (bulk_write) {
    loan = channel.LendInPlace(op, true).value_or(Loan{});
    std::memcpy(tail.data(), &loan, sizeof loan);
  } else if (op.is_atomic()) {
    CopyBytes(tail.data(), op.lists->copy.data(), tail.size());
  } else {
    op.CopyOut(0, tail);
  }
  const Request request{.id = op.id,
                        .data = op.data,
                        .operation = op.operation,
                        .flags = static_cast<uint8_t>((op.has_data ? Request::kData : 0) |
                                                      (op.notice ? Request::kNotice : 0)),
                        .atomic = op.atomic,
                        .ranges = static_cast<uint16_t>(ranges.size())};
  // This fails only if the peer has just closed, and then its loss fails what awaits an answer.
  channel.TrySend(RecordKind::kRequest, Pressure::kStop, AsBytes(request), {scratch_.data(), size});
  peer.weight_sent += weight;
  peer.requests.Remove(op);
  if (op.notice) {
    OnSentWhole(peer, op);
    return true;
  }

  op.transport = channel.transport();
  const bool fetches = op.operation == Operation::kRead || op.operation == Operation::kFetchAtomic;
  // Its bytes tell a read all that it needs to know.
  op.awaits_done = !fetches;
  op.stage = fetches ? Op::Stage::kMoving : Op::Stage::kEnding;
  if (bulk_write) OnAnnounced(op, loan);
  return true;
}

void Engine::OnDone(PeerState& peer, const Reply& reply, ConstBytes tail) {
  if (reply.your_id == 0) {
    peer.crowded = reply.value != 0;
    return;
  }
  peer.weight_sent -= std::min(peer.weight_sent, reply.my_id);
  Op* op = ops_.Find(reply.your_id);
  const auto fault = static_cast<Fault>(reply.value);
  if (op == nullptr && fault >= Fault::kNoRma && fault <= Fault::kNothingBound) {
    // A notice, whose operation completed when it left.
    const Status cause = FaultStatus(fault);
    const Status status(cause.code(),
                        Concat(peer.name, " refused a notification: ", cause.message()));
    CountError(status);
    Emit({.kind = Event::Kind::kInjectFailed, .status = status}, &peer);
  }
  if (op == nullptr || op->peer != peer.handle || !op->status.ok()) return;
  if (!op->outbound() || op->way != Op::Way::kPeer || op->stage < Op::Stage::kAnnounced) {
    OnBrokenProtocol(peer, "it answered what was not asked");
  } else if (reply.value != 0) {
    Fail(*op, FaultStatus(fault), false);
  } else if (op->stage != Op::Stage::kMoving) {
    op->awaits_done = false;
    OnUnpinned(*op);
  } else if (!IsBulk(*op) && tail.size() == op->length) {
    op->CopyIn(0, tail);
    Succeed(*op);
  } else if (op->announced != op->length) {
    OnBrokenProtocol(peer, "its answer lacks bytes");
  }
}

}  // namespace weft
