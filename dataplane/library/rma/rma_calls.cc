#include "dataplane/library/rma/rma_calls.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

template <typename... Parts>
Status Invalid(const Parts&... parts) {
  return {ErrorCode::kInvalidArgument, Concat(parts...)};
}

bool IsAtomic(Operation operation) { return operation >= Operation::kAtomic; }

Status CheckRmaOptions(Operation operation, const RmaTarget& target, const RmaOptions& options) {
  if (operation == Operation::kRead && options.inject) return Invalid("a read cannot be an inject");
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

// Returns the bytes from the stride's first to its last.
Result<uint64_t> CheckStride(Operation operation, const Stride& stride, uint64_t size) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t extent, ExtentOf(stride, operation != Operation::kRead));
  if (IsAtomic(operation) && stride.count > kMaxAtomicRanges && stride.step != stride.size) {
    return Invalid("an atomic's stride has ", kMaxAtomicRanges, " pieces at most, not ",
                   stride.count);
  }
  if (stride.size * stride.count == size) return extent;
  return Invalid("the target's stride has ", stride.size * stride.count,
                 " bytes, and the local buffers ", size);
}

// `size` is that of a target that is no list, gaps included.
Status CheckRegion(Operation operation, const RmaTarget& target, uint64_t size, AtomicSpec spec) {
  const RegionHandle& region = **target.region;
  Access wanted = operation == Operation::kRead ? Access::kRead : Access::kWrite;
  if (IsAtomic(operation)) wanted = spec.needs();
  for (const RemoteRange& range : target.ranges) {
    const uint64_t length = target.is_list ? range.size : size;
    WEFT_RETURN_IF_ERROR(region.Check(wanted, range.address, length));
    if (!IsAtomic(operation)) continue;
    const Stride* stride = target.stride;
    if (!spec.Aligned(range.address, length) ||
        (stride != nullptr && stride->count > 1 && stride->step != stride->size &&
         !spec.Aligned(stride->step, stride->size))) {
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

// A fetching inject frees only its operands, and must be heard of like any other fetch.
bool IsUnheard(Operation operation, const RmaOptions& options) {
  return options.inject && operation != Operation::kFetchAtomic;
}

// The peer that owns the target, or that is notified of an access to a region.
Peer NamedPeer(const RmaTarget& target, const RmaOptions& options) {
  return target.region != nullptr ? options.notify : target.peer;
}

OpRma::Way ChooseWay(const RmaTarget& target) {
  if (target.region != nullptr) {
    return (*target.region)->memory.mapped() ? OpRma::Way::kMapping : OpRma::Way::kGateway;
  }
  return IsGrantKey(target.ranges[0].key) ? OpRma::Way::kGateway : OpRma::Way::kPeer;
}

void SetTarget(OpRma& rma, const RmaTarget& target, uint64_t size, bool is_atomic) {
  rma.ranges.assign(target.ranges.begin(), target.ranges.end());
  if (!target.is_list) rma.ranges[0].size = size;
  const Stride* stride = target.stride;
  if (stride == nullptr || stride->count == 1 || stride->step == stride->size) return;
  if (!is_atomic) {
    rma.stride = *stride;
    return;
  }
  // An atomic has so few pieces that all its ways take them as a list.
  rma.ranges.clear();
  for (uint64_t i = 0; i < stride->count; ++i) {
    rma.ranges.push_back({stride->start + i * stride->step, stride->size, target.ranges[0].key});
  }
}

void AddInputs(OpRma& rma, const ConstBuffers& array) {
  for (const ConstBuffer& piece : array.pieces())
    rma.inputs.emplace_back(piece.data(), piece.size());
  for (const auto& [memory, stride] : array.strides()) {
    for (uint64_t i = 0; i < stride.count; ++i) {
      rma.inputs.emplace_back(memory.data() + stride.start + i * stride.step, stride.size);
    }
  }
}

}  // namespace

void GatherInputs(OpRma& rma) {
  for (const ConstBytes input : rma.inputs) {
    rma.bytes.insert(rma.bytes.end(), input.begin(), input.end());
  }
  rma.inputs.clear();
}

bool RmaCalls::TryCopyAtOnce(Operation operation, const RmaTarget& target, MutableBytes buffer,
                             const RmaOptions& options) {
  if (target.region == nullptr || target.is_list || target.stride != nullptr ||
      target.trigger != nullptr || ordering_.hazards() != 0 || options.fence || options.data ||
      options.inject || options.notify != kAnyPeer || !permits_.allows_quick_copy(operation)) {
    return false;
  }
  const RegionHandle& region = **target.region;
  const Binding& binding = bindings_.Of(operation);
  const bool report = binding.Reports(options.report, false);
  const uint64_t offset = target.ranges[0].address;
  if (!region.memory.mapped() || region.fabric != own_address_.fabric ||
      !RangeFits(offset, buffer.size(), region.size) ||
      !operations_.HasSendRoom(bindings_, binding, report, 0)) {
    return false;
  }
  const MemoryObject::AccessCheck access = region.memory.BeginAccess(region.key);
  if (!access.was_whole() || !access.is_live()) return false;
  std::byte* there = region.memory.bytes().data() + offset;
  const bool write = operation == Operation::kWrite;
  // RegionOperations::ApplyToMapping explains the fences.
  std::atomic_thread_fence(std::memory_order_release);
  std::memmove(write ? there : buffer.data(), write ? buffer.data() : there, buffer.size());
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!access.is_unchanged() || !access.is_live()) return false;
  if (report) {
    Completion& entry = reports_.NewEntry(*binding.queue, operation, options.context, nullptr);
    entry.size = entry.message_size = buffer.size();
  }
  reports_.Count(binding.counter, Transport::kShm, operation, buffer.size());
  return true;
}

template <typename Void>
Result<Op*> RmaCalls::ReadOrWrite(Operation operation, const RmaTarget& target,
                                  const BasicBuffers<Void>& buffers, const RmaOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t size, TotalSize(buffers));
  WEFT_ASSIGN_OR_RETURN(Op* const op, Make(operation, target, size, {}, options));
  op->payload.SetBuffers(buffers);
  if (options.inject) op->payload.KeepCopy();
  return op;
}
template Result<Op*> RmaCalls::ReadOrWrite(Operation, const RmaTarget&, const Buffers&,
                                           const RmaOptions&);
template Result<Op*> RmaCalls::ReadOrWrite(Operation, const RmaTarget&, const ConstBuffers&,
                                           const RmaOptions&);

Result<Op*> RmaCalls::Atomic(const RmaTarget& target, const AtomicRequest& request,
                             const RmaOptions& options) {
  const bool fetches = request.result.is_list() || request.result.single().data() != nullptr;
  const Operation operation = fetches ? Operation::kFetchAtomic : Operation::kAtomic;
  const AtomicSpec spec{request.op, request.type, static_cast<uint8_t>(fetches)};
  WEFT_ASSIGN_OR_RETURN(const uint64_t operand, TotalSize(request.operand));
  WEFT_ASSIGN_OR_RETURN(const uint64_t compare, TotalSize(request.compare));
  WEFT_ASSIGN_OR_RETURN(const uint64_t result, TotalSize(request.result));
  WEFT_ASSIGN_OR_RETURN(const uint64_t size, AtomicSize(spec, operand, compare, result));
  WEFT_ASSIGN_OR_RETURN(Op* const op, Make(operation, target, size, spec, options));
  op->payload.SetBuffers(request.result);
  if (spec.op == AtomicOp::kRead) return op;
  AddInputs(*op->rma, request.operand);
  AddInputs(*op->rma, request.compare);
  if (options.inject) GatherInputs(*op->rma);
  return op;
}

Status RmaCalls::Check(Operation operation, const RmaTarget& target, uint64_t size, AtomicSpec spec,
                       const RmaOptions& options) {
  WEFT_RETURN_IF_ERROR(permits_.CheckCall(operation, false, IsUnheard(operation, options)));
  WEFT_RETURN_IF_ERROR(CheckRmaOptions(operation, target, options));
  WEFT_RETURN_IF_ERROR(CheckInject(options.inject, size));
  if (target.is_list) WEFT_RETURN_IF_ERROR(CheckList(operation, target, size));
  uint64_t extent = size;
  if (target.stride != nullptr) {
    WEFT_ASSIGN_OR_RETURN(extent, CheckStride(operation, *target.stride, size));
  }
  if (target.region != nullptr) {
    if (const RegionHandle& region = **target.region; region.fabric != own_address_.fabric) {
      return {ErrorCode::kPermissionDenied,
              Concat(region.name, " belongs to another fabric than ", endpoint_name_)};
    }
    WEFT_RETURN_IF_ERROR(CheckRegion(operation, target, extent, spec));
    if (options.notify == kAnyPeer) return {};
  }
  return peers_.CheckAlive(NamedPeer(target, options));
}

// Only the shard of the peer that a write notifies can tell it early. Within the node, our own
// shard needs one copy fewer than any other.
LibraryRoute* RmaCalls::RouteTo(const RegionHandle* region, const PeerState* peer) {
  if (region == nullptr) {
    return routes_.FindOrAdd(peer->address.gateway, ShardOf(peer->address.endpoint));
  }
  const EndpointAddress& own = own_address_;
  const bool follows_peer =
      peer != nullptr && peer->address.gateway == region->gateway && region->gateway != own.gateway;
  return routes_.ToRegionsOf(region->gateway,
                             ShardOf(follows_peer ? peer->address.endpoint : own.endpoint));
}

Result<Op*> RmaCalls::Make(Operation operation, const RmaTarget& target, uint64_t size,
                           AtomicSpec spec, const RmaOptions& options) {
  WEFT_RETURN_IF_ERROR(Check(operation, target, size, spec, options));
  PeerState* peer = peers_.Lookup(NamedPeer(target, options));
  if (options.data && peer != nullptr && peer->request_account.crowded) {
    peer->NoteRefusedCall();
    return Status(ErrorCode::kTryAgain,
                  Concat(peer->name,
                         " has a full queue of notifications that it has not read, and "
                         "takes no more operations with data until it reads them"));
  }
  const RegionHandle* region = target.region != nullptr ? target.region->get() : nullptr;
  const OpRma::Way way = ChooseWay(target);
  LibraryRoute* route = way == OpRma::Way::kGateway ? RouteTo(region, peer) : nullptr;
  if (way == OpRma::Way::kGateway && route == nullptr) return TooManyRoutes();
  OrderScope* node = region != nullptr ? &ordering_.OfNode(region->gateway) : nullptr;
  const Binding& binding = bindings_.Of(operation);
  const bool unheard = IsUnheard(operation, options);
  const bool report = binding.Reports(options.report, unheard);
  const uint32_t at_target = peer != nullptr ? peer->unfinished_sends : node->unfinished;
  if (!operations_.HasSendRoom(bindings_, binding, report, at_target)) {
    return operations_.WhyFull(bindings_, operation, report);
  }

  Op& op = operations_.New(operation, options.context);
  if (peer != nullptr) Direct(op, *peer);
  op.report = report;
  op.payload.length = op.outcome.message_size = size;
  op.options = {.data = options.data.value_or(0),
                .level = options.level,
                .has_data = options.data.has_value(),
                .inject = unheard,
                .fence = options.fence};
  OpRma& rma = op.MakeRma();
  rma.way = way;
  rma.atomic = spec;
  rma.route = route;
  SetTarget(rma, target, size, IsAtomic(operation));
  if (region != nullptr) {
    rma.region = *target.region;
    Ordering::JoinNode(op, *node);
    for (RemoteRange& range : rma.ranges) range.key = region->key;
  }
  return &op;
}

}  // namespace weft
