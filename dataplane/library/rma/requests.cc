#include "dataplane/library/rma/requests.h"

#include <algorithm>
#include <cstring>

#include "dataplane/base/text.h"
#include "dataplane/library/messages/rendezvous.h"

namespace weft {
namespace {

static_assert(sizeof(Request) + kRangesPerRecord * sizeof(RemoteRange) +
                  std::max(kMaxOrderedBytes, 2 * kMaxAtomicBytes) <=
              kMaxChannelPayload);
static_assert(kMaxAtomicBytes <= kMaxOrderedBytes);

// Whether its bytes move as those of a long message do, and not in the request or its answer.
bool IsBulk(const Op& op) { return !op.is_notice() && op.payload.length > kMaxOrderedBytes; }

// The size of what follows the ranges.
size_t TailSize(const Op& op) {
  if (op.rma->notice || op.operation == Operation::kRead) return 0;
  if (op.is_atomic()) return op.rma->bytes.size();
  return IsBulk(op) ? sizeof(Loan) : op.payload.length;
}

uint8_t RequestFlagsOf(const Op& op) {
  return (op.options.has_data ? Request::kData : 0) | (op.rma->notice ? Request::kNotice : 0) |
         (op.rma->stride ? Request::kStride : 0);
}

// Sends the ranges that do not fit the request's own record. False if the channel fills up first.
bool SendEarlyRanges(Channel& channel, Op& op) {
  OpRma& rma = *op.rma;
  for (; rma.ranges.size() - rma.ranges_sent > kRangesPerRecord;
       rma.ranges_sent += kRangesPerRecord) {
    const ConstBytes some =
        std::as_bytes(std::span(rma.ranges).subspan(rma.ranges_sent, kRangesPerRecord));
    if (!channel.TrySend(RecordKind::kRanges, Pressure::kStop, AsBytes(op.id), some)) return false;
  }
  return true;
}

}  // namespace

Status FaultStatus(Fault fault) {
  constexpr ErrorCode kDenied = ErrorCode::kPermissionDenied;
  switch (fault) {
    case Fault::kKey:
      return NoSuchRegistration();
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
              "it has neither a queue nor a counter bound for the class \"remote_write\", or for a "
              "read \"remote_read\", so the data has nowhere to go"};
    default:
      return {ErrorCode::kCancelled, "it gave up on the request"};
  }
}

void Requests::Start(PeerState& peer, Op& op) {
  const bool first = peer.requests.empty() && peer.waiting.empty();
  peer.requests.PushBack(op);
  if (!first || !peer.lost.ok() || !SendFirst(peer)) backlog_.AddStalled(peer);
}

bool Requests::SendFirst(PeerState& peer) {
  Op& op = *peer.requests.first();
  const OpRma& rma = *op.rma;
  Channel& channel = *peer.channel;
  const uint64_t weight = RequestWeight(rma.ranges.size());
  if (peer.request_account.weight_sent + weight > kRequestBudget) return false;
  if (!SendEarlyRanges(channel, op)) return false;
  const auto ranges = std::span(rma.ranges).subspan(rma.ranges_sent);
  const ConstBytes stride = rma.stride ? AsBytes(*rma.stride) : ConstBytes();
  const size_t size = ranges.size_bytes() + stride.size() + TailSize(op);
  if (!channel.HasRoom(sizeof(Request) + size)) return false;

  record_.resize(kMaxChannelPayload);
  std::memcpy(record_.data(), ranges.data(), ranges.size_bytes());
  CopyBytes(record_.data() + ranges.size_bytes(), stride.data(), stride.size());
  const MutableBytes tail = std::span(record_).first(size).last(TailSize(op));
  const bool bulk_write = IsBulk(op) && op.operation == Operation::kWrite;
  Loan loan;
  if (bulk_write) {
    loan = LendForEnvelope(peer, op.payload);
    std::memcpy(tail.data(), &loan, sizeof loan);
  } else if (op.is_atomic()) {
    CopyBytes(tail.data(), rma.bytes.data(), tail.size());
  } else {
    op.payload.CopyOut(0, tail);
  }
  const Request request{.id = op.id,
                        .data = op.options.data,
                        .operation = op.operation,
                        .flags = RequestFlagsOf(op),
                        .atomic = rma.atomic,
                        .ranges = static_cast<uint16_t>(ranges.size())};
  // This fails only if the peer has just closed, and then its loss fails what awaits an answer.
  channel.TrySend(RecordKind::kRequest, Pressure::kStop, AsBytes(request), {record_.data(), size});
  peer.request_account.weight_sent += weight;
  peer.requests.Remove(op);
  if (rma.notice) {
    endings_.SucceedOnceSent(peer, op);
    return true;
  }

  op.outcome.transport = channel.transport();
  if (op.operation == Operation::kRead || op.operation == Operation::kFetchAtomic) {
    // A read ends when its bytes arrive, so it waits for no separate kDone.
    op.AwaitBytes();
    return true;
  }
  op.exchange.awaits_done = true;
  bulk_write ? op.AwaitAcceptance(loan) : op.AwaitEnd();
  return true;
}

void Requests::OnDone(PeerState& peer, const Reply& reply, ConstBytes tail) {
  PeerState::RequestAccount& account = peer.request_account;
  if (reply.your_id == 0) {
    account.crowded = reply.value != 0;
    return;
  }
  account.weight_sent -= std::min(account.weight_sent, reply.my_id);
  Op* op = operations_.Find(reply.your_id);
  const auto fault = static_cast<Fault>(reply.value);
  if (op == nullptr && fault >= Fault::kNoRma && fault <= Fault::kNothingBound) {
    // It answers a notice, whose operation completed when it left.
    const Status cause = FaultStatus(fault);
    const Status status(cause.code(),
                        Concat(peer.name, " refused a notification: ", cause.message()));
    reports_.CountError(status);
    reports_.Emit({.kind = Event::Kind::kInjectFailed, .status = status}, &peer);
  }
  if (op == nullptr || op->peer != peer.handle || op->failed()) return;
  if (!op->outbound() || op->way() != OpRma::Way::kPeer || !op->has_left()) {
    peers_.MarkBroken(peer, "it answered what was not asked");
  } else if (reply.value != 0) {
    endings_.Fail(*op, FaultStatus(fault));
  } else if (op->stage != Op::Stage::kMoving) {
    op->exchange.awaits_done = false;
    endings_.CompleteIfFree(*op);
  } else if (!IsBulk(*op) && tail.size() == op->payload.length) {
    op->payload.CopyIn(0, tail);
    endings_.Succeed(*op);
  } else if (op->payload.covered != op->payload.length) {
    peers_.MarkBroken(peer, "its answer lacks bytes");
  }
}

}  // namespace weft
