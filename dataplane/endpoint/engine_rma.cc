// The engine's reads and writes of regions.
#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/endpoint/engine.h"

namespace weft {
namespace {

Status CopyFailure(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidKey:
      return {code, "the region was deleted, or its key has changed"};
    case ErrorCode::kOutOfRange:
      return {code, "the range lies outside the region"};
    case ErrorCode::kPermissionDenied:
      return {code, "the region's access policy forbids it"};
    case ErrorCode::kDataLoss:
      return {code, "the region's memory was lost, or is only partly filled"};
    case ErrorCode::kPeerGone:
      return PeerGone();
    default:
      return {code, Concat("the gateway answered ", ErrorCodeName(code))};
  }
}

Status CheckAccess(Operation operation, const RegionHandle& region, uint64_t offset, size_t size) {
  if (operation == Operation::kWrite && region.access != Access::kReadWrite) {
    return {ErrorCode::kPermissionDenied, Concat(region.name, " is open for reading only")};
  }
  if (!RangeFits(offset, size, region.size)) {
    return {ErrorCode::kOutOfRange, Concat(size, " bytes at offset ", offset, " lie outside ",
                                           region.name, ", which has ", region.size)};
  }
  return {};
}

}  // namespace

Status Engine::ReadOrWrite(Operation operation, const std::shared_ptr<const RegionHandle>& region,
                           uint64_t offset, MutableBytes buffer, const RmaOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckCall(Capabilities::kRma, buffer));
  if (region->fabric != config_.address.fabric) {
    return Refuse({ErrorCode::kPermissionDenied,
                   Concat(region->name, " belongs to another fabric than ", config_.name)});
  }
  if (Status allowed = CheckAccess(operation, *region, offset, buffer.size()); !allowed.ok()) {
    return Refuse(std::move(allowed));
  }
  if (region->memory.mapped()) return CopyMapped(operation, *region, offset, buffer, options);

  Route* route = uplink_.RouteTo(region->gateway);
  if (route == nullptr) return Refuse(TooManyRoutes());
  if (!HasSendRoom(route->unfinished_rma)) return Refuse(send_queue_full_);
  Op& op = NewOp(operation, buffer, options.context);
  op.stage = Op::Stage::kMoving;
  op.peer = kAnyPeer;
  op.tag = 0;
  op.length = op.message_size = buffer.size();
  op.region = regions_.Find(buffer);
  op.target = region;
  ++route->unfinished_rma;
  ++unfinished_sends_;
  uplink_.Open(*route);
  uplink_.copier().Start({.op = &op,
                          .route = route,
                          .length = buffer.size(),
                          .remote_key = region->key,
                          .remote_offset = offset});
  uplink_.Submit();
  PublishLevels();
  return {};
}

Status Engine::CopyMapped(Operation operation, const RegionHandle& region, uint64_t offset,
                          MutableBytes buffer, const RmaOptions& options) {
  if (!HasSendRoom(0)) return Refuse(send_queue_full_);
  if (!buffer.empty() && region.memory.IsLive(region.key)) {
    std::byte* there = region.memory.bytes().data() + offset;
    const bool write = operation == Operation::kWrite;
    std::memmove(write ? there : buffer.data(), write ? buffer.data() : there, buffer.size());
  }
  Completion& completion = NewCompletion(operation, options.context);
  completion.size = completion.message_size = buffer.size();
  completion.tag = 0;
  completion.peer = kAnyPeer;
  ++unpolled_sends_;
  // A deleted region's pages are never reused while we map them, so a copy that raced with the
  // deletion has harmed nobody. It only must not pass for a success.
  if (region.memory.IsLive(region.key)) {
    Count(Transport::kShm, operation, buffer.size());
  } else {
    completion.size = 0;
    completion.status = Failure(operation, region.name, CopyFailure(ErrorCode::kInvalidKey));
    CountError(completion.status);
  }
  return {};
}

void Engine::OnCopied(const CopyTask& task) {
  Op& op = *task.op;
  if (!op.status.ok()) return;
  op.transport = task.route->transport;
  const bool receive = op.operation == Operation::kReceive;
  if (receive && task.error == ErrorCode::kInvalidKey) {
    Fail(op, {ErrorCode::kCancelled, "it withdrew the message"}, true);
  } else if (task.error != ErrorCode::kOk) {
    Fail(op, CopyFailure(task.error), receive);
  } else if (receive) {
    OnFetched(*Find(op.peer), op, {task.remote_key, task.remote_offset, task.length});
  } else {
    Succeed(op);
  }
}

void Engine::OnRouteFailed(const Route& route, const Status& cause) {
  if (route.unfinished_rma == 0) return;
  ops_.ForEach([&](Op& op) {
    if (op.target != nullptr && op.target->gateway == route.gateway) Fail(op, cause, false);
  });
}

}  // namespace weft
