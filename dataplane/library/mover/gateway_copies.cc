#include "dataplane/library/mover/gateway_copies.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/library/mover/gateway_atomics.h"

namespace weft {
namespace {

// This is the most that has to be copied again when a connection breaks.
constexpr uint64_t kInPlaceBytes = 16 * kMiB;
constexpr size_t kCommandsPerRoute = 128;
// No command joins those of a route whose lists have this many strides, which the gateways hold.
constexpr size_t kStridesPerRoute = 32768;
// Copies and fences each get half of what the gateway allows and atomics leave.
constexpr size_t kCommandsOfAKind = (kMaxCommands - GatewayAtomics::kCommands) / 2;

}  // namespace

void GatewayCopies::Start(const CopyRequest& request, CopyRanges* ranges) {
  routes_.Open(*request.route);
  Copy& copy = copies_.Acquire();
  static_cast<CopyRequest&>(copy) = request;
  copy.group = &by_route_.try_emplace(request.route, *request.route).first->second;
  copy.issued = 0;
  copy.error = ErrorCode::kOk;
  if (ranges != nullptr) std::swap(copy.ranges, *ranges);
  ++copy.payload->commands;
  copy.group->waiting.PushBack(copy);
  ready_.Include(*copy.group);
}

void GatewayCopies::Cancel(const Payload& payload) {
  commands_.ForEach([&](const Command& command) {
    if (command.payload == &payload && command.copy != nullptr) {
      urgent_.Append() = {UplinkKind::kCancel, command.id};
    }
  });
  copies_.ForEach([&](Copy& copy) {
    if (copy.payload != &payload || copy.error != ErrorCode::kOk) return;
    copy.error = ErrorCode::kCancelled;
    copy.group->waiting.Exclude(copy);
    if (!IsIdle(copy)) return;
    --copy.payload->commands;
    Release(copy);
  });
}

void GatewayCopies::Release(Copy& copy) {
  if (copy.ranges.remote.size() != 0) copy.ranges.Clear();
  copies_.Release(copy);
}

void GatewayCopies::Fence(uint64_t op, Payload& payload, std::optional<StagedSpan> staged) {
  if (!connected_) {
    if (staged) staging_.Release(*staged);
    return;
  }
  Command& fence = commands_.Acquire();
  fence = {.id = fence.id, .op = op, .payload = &payload, .staged = staged};
  ++payload.commands;
  urgent_.Append() = {UplinkKind::kFence, fence.id};
}

void GatewayCopies::SendLeaseAhead(const LibraryRoute& route, uint64_t loan, uint64_t length) {
  if (route.id == 0 || route.transport == Transport::kUdp || length < kLeastReadBytes) return;
  // The caller has made sure of room for its own record, which this one must not take.
  constexpr size_t kBoth =
      RingMemory::Footprint(sizeof(LeaseAhead)) + sizeof(ChannelHeader) + kMaxChannelPayload;
  if (ring_.Reserve(kBoth) == nullptr) return;
  WEFT_CHECK(ring_.Write(UplinkKind::kLease,
                         LeaseAhead{.route = route.id, .loan = loan, .length = length}));
}

size_t GatewayCopies::WriteCommands() {
  size_t written = writer_.Continue();
  // A cancel must not pass the command that it is for.
  if (!writer_.idle()) return written;
  for (; !urgent_.empty(); urgent_.PopFront(), ++written) {
    const Urgent& next = urgent_.front();
    if (next.kind == UplinkKind::kCancel) {
      if (!ring_.Write(next.kind, CancelCommand{next.id})) break;
    } else {
      if (fences_sent_ >= kCommandsOfAKind || !ring_.Write(next.kind, FenceCommand{next.id})) break;
      ++fences_sent_;
    }
  }
  for (RouteCopies *group = ready_.first(), *next = nullptr; group != nullptr; group = next) {
    next = decltype(ready_)::Next(*group);
    while (!group->waiting.empty() && writer_.idle() && WriteNext(*group->waiting.first())) {
      written += 1 + writer_.Continue();
    }
    if (group->waiting.empty()) {
      ready_.Remove(*group);
      group->paused = false;
    }
  }
  return written;
}

bool GatewayCopies::WriteNext(Copy& copy) {
  RouteCopies& group = *copy.group;
  if (copy.route->id == 0 || group.paused) return false;
  // Half of the commands are kept for routes that have none, so a stalled route starves no other.
  const size_t bound = group.commands == 0 ? kCommandsOfAKind : kCommandsOfAKind / 2;
  if (group.commands >= kCommandsPerRoute || commands_.in_use() >= bound) return false;
  if (group.strides >= kStridesPerRoute && copy.ranges.remote.size() != 0) return false;

  const bool is_inline = TravelsInline(copy);
  const size_t tail = copy.length + copy.ranges.remote.entries().size() * sizeof(Stride);
  if (ring_.Reserve(sizeof(CopyCommand) + (is_inline ? tail : 0)) == nullptr) return false;
  if (copy.push && !is_inline && !loans_.HasRoom(group.commands)) return false;
  const uint64_t length =
      copy.ranges.BytesForCommand(copy.issued, std::min(copy.length - copy.issued, kInPlaceBytes));
  std::optional<StagedSpan> staged;
  if (!is_inline && copy.region == nullptr) {
    staged = staging_.Acquire(group.staging, length);
    if (!staged) return false;
  }

  Command& command = commands_.Acquire();
  command = {.id = command.id,
             .copy = &copy,
             .op = copy.op,
             .payload = copy.payload,
             .offset = copy.issued,
             .length = staged ? staged->length : length,
             .staged = staged};
  is_inline ? WriteInline(command) : BeginPullOrPush(command);
  group.strides += command.strides;
  ++group.commands;
  ++copy.commands;
  copy.issued += command.length;
  if (copy.issued == copy.length) group.waiting.Remove(copy);
  return true;
}

bool GatewayCopies::TravelsInline(const Copy& copy) {
  const RangeList& list = copy.ranges.remote;
  return copy.push && copy.length <= kMaxInlineWrite && copy.region == nullptr &&
         list.entries().size() <= kMaxInlineStrides &&
         copy.remote_extent <= (list.size() != 0 ? list.end() : copy.length);
}

void GatewayCopies::WriteInline(const Command& command) {
  const Copy& copy = *command.copy;
  const CommandSide remote = writer_.CutRemote(copy.ranges, 0, copy.length);
  const WriteCommand write{.id = command.id,
                           .route = copy.route->id,
                           .strides = static_cast<uint8_t>(remote.strides.entries.size()),
                           .remote_endpoint = copy.remote_endpoint,
                           .remote_key = copy.remote_key,
                           .remote_offset = copy.remote_offset + remote.offset};
  const size_t size = sizeof write + write.strides * sizeof(Stride) + command.length;
  std::byte* room = ring_.Reserve(size);
  WEFT_CHECK(room != nullptr);
  std::memcpy(room, &write, sizeof write);
  CopyStaged(command, EncodeStrides(remote.strides, room + sizeof write));
  ring_.Commit(static_cast<uint8_t>(UplinkKind::kWrite), size);
}

void GatewayCopies::BeginPullOrPush(Command& command) {
  const Copy& copy = *command.copy;
  const CommandSide remote = writer_.CutRemote(copy.ranges, command.offset, command.length);
  const CommandSide local = command.staged
                                ? CommandSide{command.staged->offset, command.length, {}}
                                : writer_.CutLocal(copy.ranges, command.offset, command.length);
  CopyCommand record{
      .id = command.id,
      .route = copy.route->id,
      .continues = static_cast<uint8_t>(copy.continues || command.offset != 0),
      .length = command.length,
      .local_key = command.staged ? kStagingKey : copy.region->key,
      .local_offset = (command.staged ? 0 : copy.region_offset) + local.offset,
      .remote_endpoint = copy.remote_endpoint,
      .remote_key = copy.remote_key,
      .remote_offset = copy.remote_offset + remote.offset,
      .remote_extent = copy.remote_extent - std::min(copy.remote_extent, remote.offset)};
  command.strides = local.strides.entries.size() + remote.strides.entries.size();
  if (!copy.push)
    return writer_.Begin(UplinkKind::kPull, record, remote.strides, local.strides, {});

  if (command.staged) CopyStaged(command, staging_.At(command.staged->offset));
  command.loan = loans_.Make(record.local_key, record.local_offset, local.extent);
  record.local_key = command.loan;
  record.local_offset = 0;
  writer_.Begin(UplinkKind::kPush, record, local.strides, remote.strides, copy.notice);
}

void GatewayCopies::CopyStaged(const Command& command, std::byte* staged) {
  const Copy& copy = *command.copy;
  RangeList::Cursor pieces = copy.ranges.local.size() != 0
                                 ? copy.ranges.local.At(command.offset)
                                 : RangeList::Cursor(command.offset, command.length);
  for (MutableBytes rest(staged, command.length); !rest.empty();) {
    const auto [offset, size] = pieces.Take(rest.size());
    copy.push ? copy.payload->CopyOut(copy.payload_offset + offset, rest.first(size))
              : copy.payload->CopyIn(copy.payload_offset + offset, rest.first(size));
    rest = rest.subspan(size);
  }
}

void GatewayCopies::Resume() {
  for (RouteCopies* group = ready_.first(); group; group = decltype(ready_)::Next(*group)) {
    group->paused = false;
  }
}

void GatewayCopies::Resume(const LibraryRoute& route) {
  if (const auto group = by_route_.find(&route); group != by_route_.end()) {
    group->second.paused = false;
  }
}

void GatewayCopies::OnResult(CopyListener& listener, const CommandResult& result) {
  // A new gateway may answer a command that we gave up with the old one.
  Command* command = commands_.Find(result.id);
  if (command == nullptr) return;
  if (command->copy == nullptr) --fences_sent_;
  Finish(listener, *command, result.error);
}

void GatewayCopies::OnGatewayChanged(CopyListener& listener, bool connected) {
  // The gateway that is gone touches no memory, so what ends here needs no fence.
  connected_ = false;
  writer_.Abandon();
  commands_.ForEach([&](Command& command) { Finish(listener, command, ErrorCode::kTryAgain); });
  urgent_ = {};
  fences_sent_ = 0;
  connected_ = connected;
}

void GatewayCopies::ReleaseMemory(const Command& command, bool succeeded) {
  if (command.loan != 0) {
    loans_.Withdraw(command.loan);
    // The other gateway may not know yet that the push is off.
    if (!succeeded) return Fence(command.op, *command.payload, command.staged);
  } else if (const Copy* copy = command.copy;
             copy != nullptr && command.staged && succeeded && copy->error == ErrorCode::kOk) {
    std::byte* const arrived = staging_.At(command.staged->offset);
    if (copy->word != nullptr) {
      std::memcpy(copy->word, arrived, sizeof *copy->word);
    } else {
      CopyStaged(command, arrived);
    }
  }
  if (command.staged) staging_.Release(*command.staged);
}

void GatewayCopies::Finish(CopyListener& listener, Command& finished, ErrorCode error) {
  const Command command = finished;
  commands_.Release(finished);
  ReleaseMemory(command, error == ErrorCode::kOk);
  if (Copy* copy = command.copy) {
    RouteCopies& group = *copy->group;
    if (command.staged) group.staging.Remove(*command.staged);
    --group.commands;
    group.strides -= command.strides;
    --copy->commands;
    if (error == ErrorCode::kTryAgain && copy->error == ErrorCode::kOk) {
      copy->issued = std::min(copy->issued, command.offset);
      if (copy->notice) copy->notice->is_repeat = 1;
      group.waiting.Include(*copy);
      ready_.Include(group);
      group.paused = true;
    } else if (error != ErrorCode::kOk && copy->error == ErrorCode::kOk) {
      copy->error = error;
      group.waiting.Exclude(*copy);
    }
    if (!IsIdle(*copy)) return;
    const CopyRequest ended = *copy;
    const ErrorCode outcome = copy->error;
    Release(*copy);
    listener.OnCopied(ended, outcome);
  }
  --command.payload->commands;
  listener.OnCommandEnded(command.op);
}

bool GatewayCopies::IsIdle(const Copy& copy) {
  return copy.commands == 0 && !copy.group->waiting.Contains(copy);
}

}  // namespace weft
