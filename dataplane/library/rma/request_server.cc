#include "dataplane/library/rma/request_server.h"

#include <atomic>
#include <cstring>
#include <optional>
#include <utility>

#include "dataplane/library/rma/answers.h"
#include "dataplane/library/rma/atomic_part.h"
#include "dataplane/library/rma/requests.h"

namespace weft {
namespace {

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

bool ServesAtomic(const Op& op) { return op.operation >= Operation::kRemoteAtomic; }

Access AccessWanted(const Op& op) {
  if (ServesAtomic(op)) return op.rma->atomic.needs();
  return op.operation == Operation::kRemoteRead ? Access::kRead : Access::kWrite;
}

}  // namespace

bool RequestServer::OnRanges(PeerState& peer, uint64_t id, size_t count, ConstBytes& record) {
  PeerState::RequestAccount& account = peer.request_account;
  // The ranges at hand may be those of a request that was cancelled half way.
  if (std::exchange(account.ranges_for, id) != id) account.ranges.clear();
  const size_t before = account.ranges.size();
  const size_t bytes = count * sizeof(RemoteRange);
  if (before + count > kMaxPieces || record.size() < bytes) return false;
  account.ranges.resize(before + count);
  std::memcpy(&account.ranges[before], record.data(), bytes);
  record = record.subspan(bytes);
  return true;
}

bool RequestServer::OnRequest(PeerState& peer, const Request& request, ConstBytes rest) {
  if (!IsSound(request) || request.ranges == 0 ||
      !OnRanges(peer, request.id, request.ranges, rest)) {
    return false;
  }
  PeerState::RequestAccount& account = peer.request_account;
  std::optional<Stride> stride;
  if ((request.flags & Request::kStride) != 0) {
    const bool is_write = request.operation == Operation::kWrite;
    if (account.ranges.size() != 1 || request.operation > Operation::kWrite ||
        !Take(rest, stride.emplace()) || !ExtentOf(*stride, is_write).ok()) {
      return false;
    }
  }
  const uint64_t weight = RequestWeight(account.ranges.size());
  if (account.weight_held + weight > kRequestBudget) return false;
  account.weight_held += weight;

  Op& op = NewServed(peer, request);
  OpRma& rma = *op.rma;
  rma.weight = weight;
  rma.stride = stride;
  op.outcome.silent = rma.notice && early_notices_.Remove(peer.address.endpoint, request.id);
  rma.fault = CheckAllowed(op);
  if (rma.fault == Fault::kNone && !rma.notice) rma.fault = OpenRanges(op, account.ranges);
  if (rma.fault == Fault::kNone) rma.fault = CheckBound(op);
  op.payload.length = rma.notice ? account.ranges[0].size : op.payload.size;
  op.outcome.message_size = op.payload.length;
  account.ranges.clear();
  if (account.ranges.capacity() > kRangesPerRecord) account.ranges.shrink_to_fit();

  // If what follows the ranges is malformed, the peer's loss ends the operation.
  if (rma.fault == Fault::kNone && !rma.notice) return Serve(peer, op, rest);
  rma.fault == Fault::kNone ? endings_.Succeed(op) : endings_.Fail(op, FaultStatus(rma.fault));
  return true;
}

void RequestServer::OnEarlyNotice(PeerState* peer, const EarlyNotice& notice) {
  if (peer == nullptr || !early_notices_.HasRoom(*peer)) {
    early_notices_.Remove(notice.writer, notice.id);
    return;
  }
  // With no weight, it gets no answer. That is left to the usual notice, and so is any refusal.
  const auto flags =
      static_cast<uint8_t>(Request::kNotice | (notice.has_data != 0 ? Request::kData : 0));
  Op& op = NewServed(*peer, {.data = notice.data, .operation = Operation::kWrite, .flags = flags});
  op.outcome.message_size = op.payload.length = notice.length;
  op.outcome.silent = CheckAllowed(op) != Fault::kNone || CheckBound(op) != Fault::kNone;
  if (op.outcome.silent) {
    early_notices_.Remove(notice.writer, notice.id);
  } else {
    early_notices_.Add(*peer, notice.id);
  }
  endings_.Succeed(op);
}

Op& RequestServer::NewServed(PeerState& peer, const Request& request) {
  Op& op = operations_.New(AsServed(request.operation), 0);
  Direct(op, peer);
  op.exchange.other_half = request.id;
  op.options.has_data = (request.flags & Request::kData) != 0;
  op.options.data = request.data;
  op.outcome.transport = peer.channel->transport();
  OpRma& rma = op.MakeRma();
  rma.atomic = request.atomic;
  rma.notice = (request.flags & Request::kNotice) != 0;
  return op;
}

Fault RequestServer::CheckBound(const Op& op) const {
  const Binding& notified = bindings_.Of(NotifiedAs(op.operation));
  const bool has_nowhere_to_go = op.options.has_data && !notified.queue && !notified.counter;
  return has_nowhere_to_go ? Fault::kNothingBound : Fault::kNone;
}

Fault RequestServer::CheckAllowed(const Op& op) const {
  const bool atomic = ServesAtomic(op);
  const Access wanted = AccessWanted(op);
  if (!Includes(settings_.capabilities, atomic ? Capabilities::kAtomics : Capabilities::kRma)) {
    return atomic ? Fault::kNoAtomics : Fault::kNoRma;
  }
  if (Includes(wanted, Access::kRead) && !Includes(settings_.classes, Classes::kRemoteRead)) {
    return Fault::kNoRemoteRead;
  }
  if (Includes(wanted, Access::kWrite) && !Includes(settings_.classes, Classes::kRemoteWrite)) {
    return Fault::kNoRemoteWrite;
  }
  return Fault::kNone;
}

Fault RequestServer::OpenRanges(Op& op, std::span<const RemoteRange> ranges) {
  const std::shared_ptr<RegisteredMemory>* found = nullptr;
  for (const RemoteRange& range : ranges) {
    if (found == nullptr || (*found)->key != range.key) {
      found = &registrations_.Find(range.key);
      if (*found == nullptr) return Fault::kKey;
      if (!Includes((*found)->access, AccessWanted(op))) return Fault::kRights;
    }
    const RegisteredMemory& memory = **found;
    Stride stride = op.rma->stride.value_or(Stride{range.address, range.size, 0, 1});
    const uint64_t extent = (stride.count - 1) * stride.step + stride.size;
    if (stride.start < memory.base ||
        !RangeFits(stride.start - memory.base, extent, memory.bytes.size()) ||
        !RangeFits(op.payload.size, stride.size * stride.count, INT64_MAX)) {
      return Fault::kRange;
    }
    stride.start -= memory.base;
    const auto address = reinterpret_cast<uintptr_t>(memory.bytes.data() + stride.start);
    if (ServesAtomic(op) && !op.rma->atomic.Aligned(address, range.size)) return Fault::kAlignment;
    op.payload.AddRegistered(*found, stride);
  }
  return Fault::kNone;
}

bool RequestServer::Serve(PeerState& peer, Op& op, ConstBytes rest) {
  // Another thread may be watching this memory, and must see requests take effect in their order.
  std::atomic_thread_fence(std::memory_order_acq_rel);
  Payload& payload = op.payload;
  const uint64_t length = payload.length;
  const bool bulk = length > kMaxOrderedBytes;
  std::vector<std::byte>& answer = op.rma->bytes;
  if (ServesAtomic(op)) {
    const AtomicSpec spec = op.rma->atomic;
    if (length > kMaxAtomicBytes || rest.size() != spec.InputBytes(length)) return false;
    if (spec.fetches != 0) answer.resize(length);
    payload.ForEachPiece(0, length, [&](MutableBytes piece, uint64_t done) {
      ApplyAtomicPart(spec, piece, done, rest.data(), length, answer.data());
    });
  } else if (op.operation == Operation::kRemoteRead && bulk) {
    rendezvous_.StartLending(peer, op);
    return true;
  } else if (op.operation == Operation::kRemoteRead) {
    answer.resize(length);
    payload.CopyOut(0, answer);
  } else if (bulk) {
    Loan loan;
    if (!Take(rest, loan)) return false;
    op.AwaitBytes();
    rendezvous_.StartFetching(peer, op, loan);
    return true;
  } else {
    if (rest.size() != length) return false;
    payload.CopyIn(0, rest);
  }
  payload.trouble == Payload::Trouble::kNone ? endings_.Succeed(op)
                                             : endings_.Fail(op, NoSuchRegistration());
  return true;
}

}  // namespace weft
