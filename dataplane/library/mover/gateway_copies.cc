#include "dataplane/library/mover/gateway_copies.h"

#include <algorithm>
#include <cstring>

#include "dataplane/base/check.h"
#include "dataplane/library/mover/gateway_atomics.h"

namespace weft {
namespace {

// This is the most that has to be copied again when a connection breaks.
constexpr uint64_t kInPlaceBytes = 16 * kMiB;
constexpr size_t kCommandsPerRoute = 128;
// Copies and fences each get half of what the gateway allows and atomics leave.
constexpr size_t kCommandsOfAKind = (kMaxCommands - GatewayAtomics::kCommands) / 2;

}  // namespace

void GatewayCopies::Start(const CopyRequest& request) {
  routes_.Open(*request.route);
  Copy& copy = copies_.Acquire();
  copy = {
      request, {}, copy.id, &by_route_.try_emplace(request.route, *request.route).first->second};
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
    copies_.Release(copy);
  });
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

size_t GatewayCopies::WriteCommands() {
  size_t written = 0;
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
    while (!group->waiting.empty() && WriteNext(*group->waiting.first())) ++written;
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

  const bool is_inline = copy.push && copy.length <= kMaxInlineWrite;
  if (ring_.Reserve(sizeof(CopyCommand) + (is_inline ? copy.length : 0)) == nullptr) return false;
  if (copy.push && !is_inline && !loans_.HasRoom(group.commands)) return false;
  std::optional<StagedSpan> staged;
  if (!is_inline && copy.region == nullptr) {
    staged = staging_.Acquire(group.staging, copy.length - copy.issued);
    if (!staged) return false;
  }

  Command& command = commands_.Acquire();
  command = {.id = command.id,
             .copy = &copy,
             .op = copy.op,
             .payload = copy.payload,
             .offset = copy.issued,
             .length = staged ? staged->length : std::min(copy.length - copy.issued, kInPlaceBytes),
             .staged = staged};
  is_inline ? WriteInline(command) : WritePullOrPush(command);
  ++group.commands;
  ++copy.commands;
  copy.issued += command.length;
  if (copy.issued == copy.length) group.waiting.Remove(copy);
  return true;
}

void GatewayCopies::WriteInline(const Command& command) {
  const Copy& copy = *command.copy;
  const WriteCommand write{.id = command.id,
                           .route = copy.route->id,
                           .remote_endpoint = copy.remote_endpoint,
                           .remote_key = copy.remote_key,
                           .remote_offset = copy.remote_offset};
  std::byte* room = ring_.Reserve(sizeof write + command.length);
  WEFT_CHECK(room != nullptr);
  std::memcpy(room, &write, sizeof write);
  copy.payload->CopyOut(copy.payload_offset + command.offset,
                        {room + sizeof write, command.length});
  ring_.Commit(static_cast<uint8_t>(UplinkKind::kWrite), sizeof write + command.length);
}

void GatewayCopies::WritePullOrPush(Command& command) {
  const Copy& copy = *command.copy;
  CopyCommand record{
      .id = command.id,
      .route = copy.route->id,
      .length = command.length,
      .local_key = command.staged ? kStagingKey : copy.region->key,
      .local_offset = command.staged ? command.staged->offset : copy.region_offset + command.offset,
      .remote_endpoint = copy.remote_endpoint,
      .remote_key = copy.remote_key,
      .remote_offset = copy.remote_offset + command.offset};
  if (copy.push) {
    if (command.staged) {
      copy.payload->CopyOut(copy.payload_offset + command.offset,
                            {staging_.At(command.staged->offset), command.length});
    }
    command.loan = loans_.Make(record.local_key, record.local_offset, record.length);
    record.local_key = command.loan;
    record.local_offset = 0;
  }
  WEFT_CHECK(ring_.Write(copy.push ? UplinkKind::kPush : UplinkKind::kPull, record));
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
    const ConstBytes arrived(staging_.At(command.staged->offset), command.length);
    if (copy->word != nullptr) {
      std::memcpy(copy->word, arrived.data(), sizeof *copy->word);
    } else {
      copy->payload->CopyIn(copy->payload_offset + command.offset, arrived);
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
    --copy->commands;
    if (error == ErrorCode::kTryAgain && copy->error == ErrorCode::kOk) {
      copy->issued = std::min(copy->issued, command.offset);
      group.waiting.Include(*copy);
      ready_.Include(group);
      group.paused = true;
    } else if (error != ErrorCode::kOk && copy->error == ErrorCode::kOk) {
      copy->error = error;
      group.waiting.Exclude(*copy);
    }
    if (!IsIdle(*copy)) return;
    const Copy ended = *copy;
    copies_.Release(*copy);
    listener.OnCopied(ended, ended.error);
  }
  --command.payload->commands;
  listener.OnCommandEnded(command.op);
}

bool GatewayCopies::IsIdle(const Copy& copy) {
  return copy.commands == 0 && !copy.group->waiting.Contains(copy);
}

}  // namespace weft
