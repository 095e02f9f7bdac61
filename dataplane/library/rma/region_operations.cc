#include "dataplane/library/rma/region_operations.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/library/rma/atomic_part.h"
#include "dataplane/library/rma/grants.h"

namespace weft {
namespace {

bool ReadsRegion(const Op& op) {
  return op.rma->region != nullptr && op.operation == Operation::kRead;
}

bool OwnerCounts(const Op& op) {
  const bool reads = op.operation == Operation::kRead || op.operation == Operation::kFetchAtomic;
  return (op.rma->ranges[0].key & (reads ? Grants::kCountsReads : Grants::kCountsWrites)) != 0;
}

bool MustTellPeer(const Op& op) {
  return op.rma->region != nullptr ? op.peer != kAnyPeer : op.options.has_data || OwnerCounts(op);
}

// Only the gateway knows a grant, and a list with one bad range must change no memory. Each command
// has its grant checked as far as the whole list reaches, which misses other grants and empty
// ranges.
bool NeedsProbes(const OpRma& rma) {
  const auto is_missed = [&](const RemoteRange& range) {
    return range.key != rma.ranges[0].key || range.size == 0;
  };
  return rma.region == nullptr && rma.ranges.size() > 1 &&
         std::ranges::any_of(rma.ranges, is_missed);
}

}  // namespace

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
    case ErrorCode::kNotSupported:
      return {code, "its source and its destination overlap, and two pollers serve its endpoints"};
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

void RegionOperations::ApplyToMapping(Op& op) {
  const OpRma& rma = *op.rma;
  const MemoryObject& memory = rma.region->memory;
  op.outcome.transport = Transport::kShm;
  std::array<std::byte, kMaxAtomicBytes> fetched;
  uint64_t done = 0;
  const MemoryObject::AccessCheck access = memory.BeginAccess(rma.region->key);
  // Programs write data and then a flag, and read them the other way round. The two fences keep
  // that order on arm64, and are no instruction on x86-64.
  std::atomic_thread_fence(std::memory_order_release);
  rma.ForEachRange([&](const RemoteRange& range) {
    if (!access.was_whole() || !access.is_live()) return false;
    const MutableBytes there = memory.bytes().subspan(range.address, range.size);
    if (op.is_atomic()) {
      ApplyAtomicPart(rma.atomic, there, done, rma.bytes.data(), op.payload.length, fetched.data());
    } else if (op.operation == Operation::kRead) {
      op.payload.CopyIn(done, there);
    } else {
      op.payload.CopyOut(done, there);
    }
    done += range.size;
    return true;
  });
  std::atomic_thread_fence(std::memory_order_acquire);
  // A deleted region's pages are never reused while we map them, so a copy that raced with the
  // deletion has harmed nobody. It only must not pass for a success.
  if (!access.is_live()) return endings_.Fail(op, GatewayFailure(ErrorCode::kInvalidKey, false));
  if (!access.was_whole() || !access.is_unchanged()) return endings_.Fail(op, RegionNotWhole());
  if (op.operation == Operation::kFetchAtomic) {
    op.payload.CopyIn(0, {fetched.data(), op.payload.length});
  }
  OnTookEffect(op);
}

EndpointId RegionOperations::GrantorOf(const Op& op) const {
  return op.rma->region != nullptr ? 0 : peers_.Find(op.peer)->address.endpoint;
}

void RegionOperations::StartAtGateway(Op& op) {
  OpRma& rma = *op.rma;
  op.AwaitBytes();
  if (op.is_atomic()) {
    rma.gateway_atomic =
        atomics_.Start(*rma.route, {op.id, rma.atomic, GrantorOf(op), rma.ranges, rma.bytes});
    return;
  }
  if (ReadsRegion(op)) rma.generation = rma.region->generation();
  NeedsProbes(rma) ? StartProbes(op) : StartCopies(op);
}

CopyRequest RegionOperations::CopyFor(Op& op) const {
  return {.op = op.id,
          .payload = &op.payload,
          .route = op.rma->route,
          .push = op.operation == Operation::kWrite,
          .remote_endpoint = GrantorOf(op)};
}

// At a higher level the write waits for its usual notice to arrive, and would fail if the peer
// closed as soon as it had heard.
std::optional<EarlyNotice> RegionOperations::EarlyNoticeOf(const Op& op) const {
  if (op.operation != Operation::kWrite || op.payload.length <= kMaxInlineWrite ||
      op.options.level != CompletionLevel::kInject || !MustTellPeer(op)) {
    return std::nullopt;
  }
  const PeerState& peer = *peers_.Find(op.peer);
  const LibraryRoute& route = *op.rma->route;
  if (peer.local != nullptr || peer.address.gateway != route.gateway ||
      ShardOf(peer.address.endpoint) != route.shard) {
    return std::nullopt;
  }
  return EarlyNotice{.target = peer.address.endpoint,
                     .id = op.id,
                     .data = op.options.data,
                     .length = op.payload.length,
                     .mark = peer.channel->Mark(),
                     .has_data = static_cast<uint8_t>(op.options.has_data)};
}

// A probe is an empty copy at the far end of what the list reaches of a grant.
void RegionOperations::StartProbes(Op& op) {
  op.rma->probing = true;
  std::map<uint64_t, uint64_t> ends;
  for (const RemoteRange& range : op.rma->ranges) {
    uint64_t& end = ends[range.key];
    end = std::max(end, range.address + std::min(range.size, UINT64_MAX - range.address));
  }
  op.rma->unfinished_copies = ends.size();
  CopyRequest probe = CopyFor(op);
  for (const auto& [key, end] : ends) {
    probe.remote_key = key;
    probe.remote_offset = end;
    copies_.Start(probe);
  }
}

void RegionOperations::StartCopies(Op& op) {
  OpRma& rma = *op.rma;
  const Payload& payload = op.payload;
  const bool of_grant = rma.region == nullptr;
  CopyRequest copy = CopyFor(op);
  if (ReadsRegion(op)) copy.remote_offset = RegionOffset::In(rma.generation, 0);
  copy.notice = EarlyNoticeOf(op);
  op.exchange.has_early_notice = copy.notice.has_value();
  // A short write is quicker inside its command.
  const bool in_place = !copy.push || payload.length > kMaxInlineWrite;
  const bool has_lists =
      payload.length != 0 && (rma.ranges.size() > 1 || rma.stride || payload.scattered());
  const bool fits = has_lists ? plan_.Make(rma, payload, in_place)
                              : RangeFits(rma.ranges[0].address, payload.length, UINT64_MAX);
  if (!fits) return endings_.Fail(op, GatewayFailure(ErrorCode::kOutOfRange, of_grant));
  if (has_lists) {
    if (of_grant && plan_.has_one_key()) copy.remote_extent = plan_.remote_end();
    rma.unfinished_copies = plan_.Start(copy, copies_);
    return;
  }

  copy.length = payload.length;
  copy.remote_key = rma.ranges[0].key;
  copy.remote_offset += rma.ranges[0].address;
  if (of_grant) copy.remote_extent = payload.length;
  if (in_place && payload.region != nullptr) {
    copy.region = payload.region.get();
    copy.region_offset = copy.push ? payload.OffsetInRegion() : copy.region->OffsetOf(payload.data);
  }
  rma.unfinished_copies = 1;
  copies_.Start(copy);
}

// A handle outlives a fill, but its next read must first learn the new generation. A region that
// is not whole refuses to tell, which fails the read.
void RegionOperations::AskForGeneration(Op& op) {
  OpRma& rma = *op.rma;
  rma.reread = true;
  ++rma.unfinished_copies;
  copies_.Start({.op = op.id,
                 .payload = &op.payload,
                 .route = rma.route,
                 .length = sizeof rma.generation,
                 .word = &rma.generation,
                 .remote_key = rma.region->key,
                 .remote_offset = RegionOffset::kOfGeneration});
}

void RegionOperations::OnCopied(Op& op, const CopyRequest& copy, ErrorCode error) {
  OpRma& rma = *op.rma;
  if (error == ErrorCode::kDataLoss && ReadsRegion(op) && !rma.reread) {
    rma.outdated = true;
  } else if (error != ErrorCode::kOk) {
    return endings_.Fail(op, GatewayFailure(error, rma.region == nullptr));
  }
  if (--rma.unfinished_copies != 0) return;

  const bool learnt_generation = copy.word != nullptr;
  if (learnt_generation) rma.region->known_generation = rma.generation;
  if (std::exchange(rma.outdated, false)) return AskForGeneration(op);
  if (learnt_generation || std::exchange(rma.probing, false)) return StartCopies(op);
  // Short pieces travel inside their commands, where no gateway can check their generation.
  op.payload.SourcesAreIntact() ? OnTookEffect(op) : endings_.Fail(op, RegionNotWhole());
}

void RegionOperations::OnAtomicDone(Op& op, ErrorCode error, ConstBytes fetched) {
  op.outcome.transport = op.rma->route->transport;
  if (error == ErrorCode::kOk && fetched.size() != op.payload.size) {
    error = ErrorCode::kProtocolError;
  }
  if (error != ErrorCode::kOk) {
    return endings_.Fail(op, GatewayFailure(error, op.rma->region == nullptr));
  }
  op.payload.CopyIn(0, fetched);
  OnTookEffect(op);
}

void RegionOperations::OnTookEffect(Op& op) {
  OpRma& rma = *op.rma;
  if (!MustTellPeer(op)) return endings_.Succeed(op);
  ordering_.LeaveNode(op);
  rma.notice = true;
  rma.way = OpRma::Way::kPeer;
  rma.stride.reset();
  rma.ranges.assign(1, {.size = op.payload.length});
  requests_.Start(*peers_.Find(op.peer), op);
}

}  // namespace weft
