// Reads, writes and atomics on regions and grants, which need nothing of their owner.
#include <algorithm>
#include <atomic>
#include <map>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

Status GatewayFailure(ErrorCode code, bool grant) {
  switch (code) {
    case ErrorCode::kInvalidKey:
      return {code, grant ? "the grant was revoked or has expired, or its region was deleted"
                          : "the region was deleted, or its key has changed"};
    case ErrorCode::kOutOfRange:
      return {code, Concat("the range lies outside the ", grant ? "grant" : "region")};
    case ErrorCode::kPermissionDenied:
      return {code,
              grant ? "the grant's rights forbid it" : "the region's access policy forbids it"};
    case ErrorCode::kInvalidArgument:
      return {code, "the range is not aligned to the atomic's elements"};
    case ErrorCode::kDataLoss:
      if (!grant) return RegionNotWhole();
      return {code, "the region was filled since the grant was made, or has lost its memory"};
    case ErrorCode::kOutcomeUnknown:
      return {code, "its gateway was killed meanwhile, so its outcome is unknown"};
    case ErrorCode::kPeerGone:
      return PeerGone();
    default:
      return {code, Concat("the gateway answered ", ErrorCodeName(code))};
  }
}

bool ReadsRegion(const Op& op) { return op.target != nullptr && op.operation == Operation::kRead; }

bool OwnerCounts(const Op& op) {
  const bool reads = op.operation == Operation::kRead || op.operation == Operation::kFetchAtomic;
  return (op.lists->ranges[0].key & (reads ? Grants::kCountsReads : Grants::kCountsWrites)) != 0;
}

// Copies `range`, which goes with the bytes from `offset` on of the operation's buffer. Those lie
// in `local`. `grantor` is 0 for a region.
void StartPart(GatewayCopies& copier, Op& op, EndpointId grantor, const RemoteRange& range,
               uint64_t offset, const Segment& local) {
  const bool push = op.operation == Operation::kWrite;
  uint64_t region_offset = 0;
  if (local.region != nullptr) {
    region_offset = local.region->OffsetOf(local.bytes.data()) + (offset - local.start);
    if (push) region_offset = RegionOffset::In(local.generation, region_offset);
  }
  ++op.parts;
  copier.Start({.op = &op,
                .route = op.route,
                .buffer_offset = offset,
                .length = range.size,
                .push = push,
                .region = local.region.get(),
                .region_offset = region_offset,
                .remote_endpoint = grantor,
                .remote_key = range.key,
                .remote_offset = range.address});
}

// A handle outlives a fill, but its next read must first learn the new generation. A region that
// is not whole refuses to tell, which fails the read.
void AskForGeneration(GatewayCopies& copier, Op& op) {
  op.reread = true;
  ++op.parts;
  copier.Start({.op = &op,
                .route = op.route,
                .length = sizeof op.generation,
                .word = &op.generation,
                .remote_key = op.target->key,
                .remote_offset = RegionOffset::kOfGeneration});
}

}  // namespace

void Engine::ApplyToMapping(Op& op) {
  const RegionHandle& region = *op.target;
  op.transport = Transport::kShm;
  const std::byte* operands = op.lists->copy.data();
  uint64_t done = 0;
  const uint64_t stamp = region.memory.stamp();
  // Programs write data and then a flag, and read them the other way round. The two fences keep
  // that order on arm64, and are no instruction on x86-64.
  std::atomic_thread_fence(std::memory_order_release);
  for (const RemoteRange& range : op.lists->ranges) {
    if (!IsWhole(stamp) || !region.memory.IsLive(region.key)) break;
    const MutableBytes there = region.memory.bytes().subspan(range.address, range.size);
    if (op.is_atomic()) {
      ApplyAtomicPart(op.atomic, there, done, operands, op.length, scratch_.data());
    } else if (op.operation == Operation::kRead) {
      op.CopyIn(done, there);
    } else {
      op.CopyOut(done, there);
    }
    done += range.size;
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  // A deleted region's pages are never reused while we map them, so a copy that raced with the
  // deletion has harmed nobody. It only must not pass for a success.
  if (!region.memory.IsLive(region.key)) {
    Fail(op, GatewayFailure(ErrorCode::kInvalidKey, false), false);
    return;
  }
  if (!IsWhole(stamp) || region.memory.stamp() != stamp) {
    Fail(op, RegionNotWhole(), false);
    return;
  }
  if (op.operation == Operation::kFetchAtomic) op.CopyIn(0, {scratch_.data(), op.length});
  OnTookEffect(op);
}

void Engine::StartAtGateway(Op& op) {
  op.stage = Op::Stage::kMoving;
  uplink_.Open(*op.route);
  if (op.is_atomic()) {
    uplink_.atomics().Start(op, op.target != nullptr ? 0 : Find(op.peer)->address.endpoint);
    return;
  }
  if (ReadsRegion(op)) op.generation = op.target->generation();
  const std::vector<RemoteRange>& ranges = op.lists->ranges;
  op.probing = op.target == nullptr &&
               (ranges.size() > 1 || op.scattered || op.length > Staging::kSlotBytes);
  if (!op.probing) {
    StartCopies(op);
    return;
  }
  // Only the gateway knows where a grant ends, and a range beyond that must change no memory.
  std::map<uint64_t, uint64_t> ends;
  for (const RemoteRange& range : ranges) {
    const uint64_t end = range.address + std::min(range.size, UINT64_MAX - range.address);
    ends[range.key] = std::max(ends[range.key], end);
  }
  const EndpointId grantor = Find(op.peer)->address.endpoint;
  for (const auto& [key, end] : ends)
    StartPart(uplink_.copier(), op, grantor, {end, 0, key}, 0, {});
}

// Cuts the operation wherever a remote range ends, or a local piece that lies in a region.
void Engine::StartCopies(Op& op) {
  std::vector<Segment>& segments = op.lists->segments;
  if (op.operation == Operation::kRead) {
    for (Segment& segment : segments) segment.region = regions_.Find(segment.bytes);
  }
  const EndpointId grantor = op.target != nullptr ? 0 : Find(op.peer)->address.endpoint;
  auto segment = segments.begin();
  const auto end_of = [](const Segment& s) { return s.start + s.bytes.size(); };
  uint64_t offset = 0;
  for (RemoteRange range : op.lists->ranges) {
    if (ReadsRegion(op)) range.address = RegionOffset::In(op.generation, range.address);
    if (!op.scattered || range.size == 0) {
      StartPart(
          uplink_.copier(), op, grantor, range, offset,
          {.bytes = {op.buffer, op.buffer_size}, .region = op.region, .generation = op.generation});
      offset += std::exchange(range.size, 0);
    }
    while (range.size != 0) {
      while (end_of(*segment) <= offset) ++segment;
      const Segment& first = *segment;
      // Pieces of ordinary memory share a trip through the staging area.
      while (first.region == nullptr && end_of(*segment) < offset + range.size &&
             std::next(segment)->region == nullptr) {
        ++segment;
      }
      const uint64_t size = std::min(range.size, end_of(*segment) - offset);
      StartPart(uplink_.copier(), op, grantor, {range.address, size, range.key}, offset, first);
      range.address += size;
      range.size -= size;
      offset += size;
    }
  }
}

void Engine::OnCopied(const CopyTask& task) {
  Op& op = *task.op;
  if (!op.status.ok()) return;
  op.transport = task.route->transport;
  const bool loan = op.way == Op::Way::kPeer;
  const auto on_last_part = [&] {
    if (task.word != nullptr) op.target->known_generation = op.generation;
    if (std::exchange(op.outdated, false)) return AskForGeneration(uplink_.copier(), op);
    if (task.word != nullptr || std::exchange(op.probing, false)) return StartCopies(op);
    // Short pieces travel inside their commands, where no gateway can check their generation.
    if (op.from_regions && !op.SourcesAreIntact()) return Fail(op, RegionNotWhole(), false);
    OnTookEffect(op);
  };
  if (loan && task.error == ErrorCode::kInvalidKey) {
    if (op.operation == Operation::kRead) {
      // Only the owner knows whether it closed the registration or gave up on us. Its answer to the
      // request says which, and the abort makes sure that one comes.
      SendReply(*Find(op.peer), RecordKind::kAbort, {op.peer_op, op.id});
    } else {
      Fail(op, {ErrorCode::kCancelled, "it withdrew the message"}, true);
    }
  } else if (task.error == ErrorCode::kDataLoss && ReadsRegion(op) && !op.reread) {
    op.outdated = true;
    if (--op.parts == 0) on_last_part();
  } else if (task.error != ErrorCode::kOk) {
    Fail(op, GatewayFailure(task.error, !loan && op.target == nullptr), loan);
  } else if (loan) {
    OnFetched(*Find(op.peer), op, {task.remote_key, task.remote_offset, task.length});
  } else if (--op.parts == 0) {
    on_last_part();
  }
}

void Engine::OnAtomicDone(Op& op, ErrorCode error, ConstBytes fetched) {
  op.transport = op.route->transport;
  op.peer_op = 0;
  if (error == ErrorCode::kOk && fetched.size() != op.buffer_size)
    error = ErrorCode::kProtocolError;
  if (error != ErrorCode::kOk) {
    Fail(op, GatewayFailure(error, op.target == nullptr), false);
    return;
  }
  op.CopyIn(0, fetched);
  OnTookEffect(op);
}

void Engine::OnTookEffect(Op& op) {
  const bool tell = op.target != nullptr ? op.peer != kAnyPeer : op.has_data || OwnerCounts(op);
  if (!tell) {
    Succeed(op);
    return;
  }
  LeaveNode(op);
  op.notice = true;
  op.way = Op::Way::kPeer;
  op.lists->ranges.assign(1, {.size = op.length});
  StartRequest(*Find(op.peer), op);
}

void Engine::OnRouteFailed(const LibraryRoute& route, const Status& cause) {
  if (unfinished_sends_ == 0) return;
  ops_.ForEach([&](Op& op) {
    const bool on_route = op.way == Op::Way::kGateway && op.route == &route;
    if (on_route && op.stage != Op::Stage::kTriggered) Fail(op, cause, false);
  });
}

Result<uint64_t> Engine::Grant(const RegionHandle& region, const GrantOptions& options) {
  const bool atomics_only = !Includes(config_.capabilities, Capabilities::kRma) &&
                            Includes(config_.capabilities, Capabilities::kAtomics);
  const Classes classes =
      (Includes(options.access, Access::kRead) ? Classes::kRemoteRead : Classes::kNone) |
      (Includes(options.access, Access::kWrite) ? Classes::kRemoteWrite : Classes::kNone);
  Status allowed =
      CheckAllowed(atomics_only ? Capabilities::kAtomics : Capabilities::kRma, classes);
  if (allowed.ok() &&
      (region.fabric != config_.address.fabric || !(region.gateway == config_.address.gateway))) {
    allowed = {ErrorCode::kInvalidArgument,
               Concat(region.name, " is not in the fabric and on the node of ", config_.name)};
  }
  if (allowed.ok() && region.key == 0) {
    allowed = {ErrorCode::kInvalidArgument, Concat(region.name, " is a draft: commit it first")};
  }
  if (allowed.ok() && region.memory.mapped() && !IsWhole(region.memory.stamp())) {
    allowed = RegionNotWhole();
  }
  if (!allowed.ok()) return Refuse(std::move(allowed));
  const uint64_t counts = (BindingOf(Operation::kRemoteRead).counter ? Grants::kCountsReads : 0) |
                          (BindingOf(Operation::kRemoteWrite).counter ? Grants::kCountsWrites : 0);
  Result<uint64_t> key = grants_.Make(region, options, counts);
  return key.ok() ? key : Refuse(key.status());
}

Status Engine::Revoke(uint64_t grant, Timeout timeout) {
  if (Status open = CheckOpen(); !open.ok()) return Refuse(std::move(open));
  if (!IsGrantKey(grant)) {
    return Refuse({ErrorCode::kInvalidKey, Concat(grant, " is not the key of a grant")});
  }
  // A repeated call waits for the first one's fence, or short timeouts would never see one end.
  const auto earlier = revoking_.find(grant);
  const uint64_t fence = earlier != revoking_.end() ? earlier->second : WithdrawGrant(grant);
  if (own_queue_.WaitUntil(timeout, [&] { return ops_.Find(fence) == nullptr; })) {
    revoking_.erase(grant);
    return {};
  }
  // Forgetting one only costs another fence.
  if (revoking_.size() >= UplinkLayout::kGrants) revoking_.clear();
  revoking_.emplace(grant, fence);
  return {ErrorCode::kTimedOut, "the grant is revoked, but an earlier access is still under way"};
}

// Returns the id of an operation that lasts until earlier accesses have ended.
uint64_t Engine::WithdrawGrant(uint64_t grant) {
  grants_.Withdraw(grant);
  // A gateway greets us before it serves anyone, so one that we have not heard of needs no fence.
  uplink_.CatchUp();
  Op& op = NewOp(Operation::kWrite, 0);
  op.silent = true;
  const uint64_t id = op.id;
  uplink_.copier().Fence(op);
  Succeed(op);
  Disarm();
  return id;
}

}  // namespace weft
