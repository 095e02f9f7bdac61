// The calls that reach others' memory: checking them, and choosing who serves them.
#include <algorithm>
#include <atomic>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/engine.h"

namespace weft {
namespace {

template <typename... Parts>
Status Invalid(const Parts&... parts) {
  return {ErrorCode::kInvalidArgument, Concat(parts...)};
}

bool IsAtomic(Operation operation) { return operation >= Operation::kAtomic; }

Status CheckOptions(Operation operation, const RmaTarget& target, const RmaOptions& options) {
  if (operation == Operation::kRead && (options.inject || options.data)) {
    return Invalid("a read cannot be an inject or carry data");
  }
  if (target.region == nullptr && options.notify != kAnyPeer && options.notify != target.peer) {
    return Invalid("`notify` is for a Region; a key's target is the peer that it names");
  }
  if (target.region != nullptr && options.data && options.notify == kAnyPeer) {
    return Invalid("data for a Region needs `notify`, the peer that is to get it");
  }
  return {};
}

Status CheckList(Operation operation, const RmaTarget& target, uint64_t size) {
  const size_t most = IsAtomic(operation) ? kMaxAtomicRanges : kMaxPieces;
  if (target.ranges.empty() || target.ranges.size() > most) {
    return Invalid("the target needs 1 to ", most, " ranges, not ", target.ranges.size());
  }
  uint64_t total = 0;
  for (const RemoteRange& range : target.ranges) {
    total += std::min(range.size, UINT64_MAX - total);
    if (target.region == nullptr && IsGrantKey(range.key) != IsGrantKey(target.ranges[0].key)) {
      return Invalid("one list cannot mix grants with registrations");
    }
  }
  if (total == size) return {};
  return Invalid("the target's ranges have ", total, " bytes, and the local buffers ", size);
}

Status CheckRegion(Operation operation, const RmaTarget& target, uint64_t size, AtomicSpec spec) {
  const RegionHandle& region = **target.region;
  Access wanted = operation == Operation::kRead ? Access::kRead : Access::kWrite;
  if (IsAtomic(operation)) wanted = spec.needs();
  for (const RemoteRange& range : target.ranges) {
    const uint64_t length = target.is_list ? range.size : size;
    WEFT_RETURN_IF_ERROR(region.Check(wanted, range.address, length));
    if (IsAtomic(operation) && !spec.Aligned(range.address, length)) {
      return Invalid(length, " bytes at offset ", range.address, " of ", region.name,
                     " are not aligned to elements of ", SizeOf(spec.type));
    }
  }
  return {};
}

// The bytes that an atomic covers at its target, given the sizes of its arrays.
Result<uint64_t> AtomicSize(AtomicSpec spec, uint64_t operand, uint64_t compare, uint64_t result) {
  if (!IsValid(spec.op, spec.type)) {
    return Invalid("atomic operation ", static_cast<int>(spec.op), " does not exist for data type ",
                   static_cast<int>(spec.type), "; those on bits take integers only");
  }
  if (!spec.valid()) return Invalid("an atomic read or swap needs a buffer for its result");
  const uint64_t size = spec.op == AtomicOp::kRead ? result : operand;
  if (compare != (Compares(spec.op) ? size : 0) || (spec.fetches != 0 && result != size)) {
    return Invalid("an atomic's arrays do not fit its operation and each other: the operand has ",
                   operand, " bytes, the compare values ", compare, " and the result ", result);
  }
  if (size > kMaxAtomicBytes || size % SizeOf(spec.type) != 0) {
    return Invalid("an atomic covers whole elements of ", SizeOf(spec.type), " bytes, and ",
                   kMaxAtomicBytes, " bytes at most, not ", size);
  }
  return size;
}

// Copies an atomic's operands and compare values, unless that has been done.
void GatherInputs(OpLists& lists) {
  for (const ConstBytes input : lists.inputs) {
    lists.copy.insert(lists.copy.end(), input.begin(), input.end());
  }
  lists.inputs.clear();
}

}  // namespace

Status Engine::Read(const RmaTarget& from, const Buffers& into, const RmaOptions& options) {
  return ReadOrWrite(Operation::kRead, from, into, options);
}

Status Engine::Write(const RmaTarget& to, const ConstBuffers& from, const RmaOptions& options) {
  return ReadOrWrite(Operation::kWrite, to, from, options);
}

template <typename Void>
Status Engine::ReadOrWrite(Operation operation, const RmaTarget& target,
                           const BasicBuffers<Void>& buffers, const RmaOptions& options) {
  const MutableBytes single(const_cast<std::byte*>(buffers.single().data()),
                            buffers.single().size());
  if (single.data() != nullptr && CopyAtOnce(operation, target, single, options)) return {};

  const Result<uint64_t> size = TotalSize(buffers);
  if (!size.ok()) return Refuse(size.status());
  const Result<Op*> op = Prepare(operation, target, *size, {}, options);
  if (!op.ok()) return Refuse(op.status());
  (*op)->SetBuffers(buffers);
  if (options.inject) (*op)->KeepCopy();
  Submit(**op, target.trigger, options.trigger.threshold);
  return {};
}

// The quick path, for one range of a mapped region. It leaves all errors to the other.
bool Engine::CopyAtOnce(Operation operation, const RmaTarget& target, MutableBytes buffer,
                        const RmaOptions& options) {
  if (target.region == nullptr || target.is_list || target.trigger != nullptr || hazards_ != 0 ||
      options.fence || options.data || options.inject || options.notify != kAnyPeer ||
      !(operation == Operation::kRead ? may_read_ : may_write_)) {
    return false;
  }
  const RegionHandle& region = **target.region;
  const Binding& binding = BindingOf(operation);
  const bool report = binding.Reports(options.report, false);
  const uint64_t offset = target.ranges[0].address;
  if (!region.memory.mapped() || region.fabric != config_.address.fabric ||
      !RangeFits(offset, buffer.size(), region.size) || !HasSendRoom(binding, report, 0)) {
    return false;
  }
  // Found once, since the compiler would work its address out again after each fence.
  const RegionTrailer& trailer = region.memory.trailer();
  const RegionKey key = region.key;
  const uint64_t stamp = trailer.stamp.load(std::memory_order_acquire);
  if (!IsWhole(stamp) || trailer.live_key.load(std::memory_order_acquire) != key) return false;
  std::byte* there = region.memory.bytes().data() + offset;
  const bool write = operation == Operation::kWrite;
  // As in ApplyToMapping.
  std::atomic_thread_fence(std::memory_order_release);
  std::memmove(write ? there : buffer.data(), write ? buffer.data() : there, buffer.size());
  std::atomic_thread_fence(std::memory_order_acquire);
  if (trailer.stamp.load(std::memory_order_relaxed) != stamp ||
      trailer.live_key.load(std::memory_order_relaxed) != key) {
    return false;
  }
  if (report) {
    Completion& entry = NewEntry(*binding.queue, operation, options.context, nullptr);
    entry.size = entry.message_size = buffer.size();
  }
  Count(binding.counter, Transport::kShm, operation, buffer.size());
  return true;
}

Status Engine::Atomic(const RmaTarget& target, const AtomicRequest& request,
                      const RmaOptions& options) {
  const bool fetches = request.result.is_list() || request.result.single().data() != nullptr;
  const AtomicSpec spec{request.op, request.type, static_cast<uint8_t>(fetches)};
  const auto prepare = [&]() -> Result<Op*> {
    WEFT_ASSIGN_OR_RETURN(const uint64_t operand, TotalSize(request.operand));
    WEFT_ASSIGN_OR_RETURN(const uint64_t compare, TotalSize(request.compare));
    WEFT_ASSIGN_OR_RETURN(const uint64_t result, TotalSize(request.result));
    WEFT_ASSIGN_OR_RETURN(const uint64_t size, AtomicSize(spec, operand, compare, result));
    return Prepare(fetches ? Operation::kFetchAtomic : Operation::kAtomic, target, size, spec,
                   options);
  };
  const Result<Op*> prepared = prepare();
  if (!prepared.ok()) return Refuse(prepared.status());
  Op& op = **prepared;
  op.SetBuffers(request.result);
  for (const ConstBuffers* array : {&request.operand, &request.compare}) {
    if (spec.op == AtomicOp::kRead) break;
    for (const ConstBuffer& piece : array->pieces()) {
      op.lists->inputs.emplace_back(piece.data(), piece.size());
    }
  }
  if (options.inject) GatherInputs(*op.lists);
  Submit(op, target.trigger, options.trigger.threshold);
  return {};
}

// Checks a call, and makes its operation but for the local buffers.
Result<Op*> Engine::Prepare(Operation operation, const RmaTarget& target, uint64_t size,
                            AtomicSpec spec, const RmaOptions& options) {
  // A fetching inject frees only its operands, and must be heard of like any other fetch.
  const bool unheard = options.inject && operation != Operation::kFetchAtomic;
  WEFT_RETURN_IF_ERROR(CheckCall(operation, false, unheard));
  WEFT_RETURN_IF_ERROR(CheckOptions(operation, target, options));
  WEFT_RETURN_IF_ERROR(CheckInject(options.inject, size));
  if (target.is_list) WEFT_RETURN_IF_ERROR(CheckList(operation, target, size));
  const RegionHandle* region = target.region != nullptr ? target.region->get() : nullptr;
  if (region != nullptr && region->fabric != config_.address.fabric) {
    return Status(ErrorCode::kPermissionDenied,
                  Concat(region->name, " belongs to another fabric than ", config_.name));
  }
  if (region != nullptr) WEFT_RETURN_IF_ERROR(CheckRegion(operation, target, size, spec));
  const Peer named = region != nullptr ? options.notify : target.peer;
  if (region == nullptr || named != kAnyPeer) WEFT_RETURN_IF_ERROR(CheckAlive(named));
  PeerState* peer = Lookup(named);
  if (options.data && peer != nullptr && peer->crowded) {
    peer->wanted_until = RoughlyNow() + PeerState::kInterestAfterRefusal;
    return Status(ErrorCode::kTryAgain,
                  Concat(peer->name,
                         " has a full queue of notifications that it has not read, and "
                         "takes no more operations with data until it reads them"));
  }

  Op::Way way = IsGrantKey(target.ranges[0].key) ? Op::Way::kGateway : Op::Way::kPeer;
  if (region != nullptr) way = region->memory.mapped() ? Op::Way::kMapping : Op::Way::kGateway;
  const IpPort& gateway = region != nullptr ? region->gateway : peer->address.gateway;
  LibraryRoute* route = way == Op::Way::kGateway ? uplink_.RouteTo(gateway) : nullptr;
  if (way == Op::Way::kGateway && route == nullptr) return TooManyRoutes();
  Lane* node = region != nullptr ? &nodes_[gateway] : nullptr;
  const Binding& binding = BindingOf(operation);
  const bool report = binding.Reports(options.report, unheard);
  if (!HasSendRoom(binding, report, peer != nullptr ? peer->unfinished_sends : node->unfinished)) {
    return WhyFull(binding, report, send_queue_full_);
  }

  Op& op = NewOp(operation, options.context);
  if (peer != nullptr) SetPeer(op, peer->handle);
  op.Lists().ranges.assign(target.ranges.begin(), target.ranges.end());
  if (!target.is_list) op.lists->ranges[0].size = size;
  op.length = op.message_size = size;
  op.atomic = spec;
  op.way = way;
  op.route = route;
  op.node = node;
  op.has_data = options.data.has_value();
  op.data = options.data.value_or(0);
  op.report = report;
  op.inject = unheard;
  op.fence = options.fence;
  op.level = options.level;
  if (region != nullptr) {
    op.target = *target.region;
    ++node->unfinished;
    for (RemoteRange& range : op.lists->ranges) range.key = region->key;
  }
  return &op;
}

void Engine::StartRma(Op& op) {
  GatherInputs(*op.lists);
  const bool bulk = op.way == Op::Way::kGateway || op.length > kMaxOrderedBytes;
  if (bulk && op.way != Op::Way::kMapping) {
    if (op.operation == Operation::kRead && !op.scattered) {
      op.region = regions_.Find({op.buffer, op.length});
    } else if (op.operation == Operation::kWrite && !op.NoteSources(regions_)) {
      return Fail(op, RegionNotWhole(), false);
    }
  }
  switch (op.way) {
    case Op::Way::kPeer:
      return StartRequest(*Find(op.peer), op);
    case Op::Way::kMapping:
      return ApplyToMapping(op);
    case Op::Way::kGateway:
      return StartAtGateway(op);
  }
}

}  // namespace weft
