#include "dataplane/library/mover/gateway_copies.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/library/mover/gateway_atomics.h"

namespace weft {
namespace {

// The most that has to be copied again when a connection breaks.
constexpr uint64_t kInPlaceBytes = 16 * kMiB;
constexpr size_t kCommandsPerRoute = 128;
// Copies and fences each get half of what the gateway allows and atomics leave.
constexpr size_t kCommandsOfAKind = (kMaxCommands - GatewayAtomics::kCommands) / 2;

}  // namespace

void GatewayCopies::Start(const CopyTask& task) {
  CopyTask& started = tasks_.Acquire();
  const uint64_t id = started.id;
  started = task;
  started.id = id;
  ++task.op->pins;
  task.route->tasks.PushBack(started);
  routes_.Include(*task.route);
}

void GatewayCopies::Cancel(const Op& op) {
  commands_.ForEach([&](const Command& command) {
    if (command.op == &op && command.task != nullptr) {
      chores_.Append() = {UplinkKind::kCancel, command.id};
    }
  });
  tasks_.ForEach([&](CopyTask& task) {
    if (task.op != &op || task.error != ErrorCode::kOk) return;
    task.error = ErrorCode::kCancelled;
    task.route->tasks.Exclude(task);
    EndIfIdle(task);
  });
}

void GatewayCopies::Recall(Op& op, uint64_t offer, std::optional<uint64_t> slot) {
  offers_.Withdraw(offer);
  Fence(op, slot);
}

void GatewayCopies::Fence(Op& op, std::optional<uint64_t> slot) {
  if (!connected_) {
    if (slot) staging_.Release(*slot);
    return;
  }
  Command& fence = commands_.Acquire();
  fence = {.id = fence.id, .op = &op, .slot = slot};
  ++op.pins;
  chores_.Append() = {UplinkKind::kFence, fence.id};
}

size_t GatewayCopies::Issue() {
  size_t issued = 0;
  for (; !chores_.empty(); chores_.PopFront(), ++issued) {
    const Chore& chore = chores_.front();
    const bool fence = chore.kind == UplinkKind::kFence;
    if ((fence && fences_sent_ >= kCommandsOfAKind) || !ring_.Write(chore.kind, chore.id)) break;
    fences_sent_ += fence ? 1 : 0;
  }
  for (LibraryRoute *route = routes_.first(), *next = nullptr; route != nullptr; route = next) {
    next = decltype(routes_)::Next(*route);
    const bool usable = route->id != 0 && !route->paused;
    while (usable && !route->tasks.empty() && IssueNext(*route->tasks.first())) ++issued;
    if (route->tasks.empty()) {
      routes_.Remove(*route);
      route->paused = false;
    }
  }
  return issued;
}

bool GatewayCopies::IssueNext(CopyTask& task) {
  LibraryRoute& route = *task.route;
  const size_t bound = route.commands == 0 ? kCommandsOfAKind : kCommandsOfAKind / 2;
  if (route.commands >= kCommandsPerRoute || commands_.in_use() >= bound) return false;

  const bool inline_write = task.push && task.length <= kMaxInlineWrite;
  if (ring_.Reserve(sizeof(CopyCommand) + (inline_write ? task.length : 0)) == nullptr)
    return false;
  if (task.push && !inline_write && !offers_.HasRoom(route.commands)) return false;
  std::optional<uint64_t> slot;
  if (!inline_write && task.region == nullptr) {
    slot = staging_.Acquire(route.staging_slots);
    if (!slot) return false;
    ++route.staging_slots;
  }

  Command& command = commands_.Acquire();
  command = {
      .id = command.id,
      .task = &task,
      .op = task.op,
      .offset = task.issued,
      .length = std::min(task.length - task.issued, slot ? Staging::kSlotBytes : kInPlaceBytes),
      .slot = slot};
  Write(command, inline_write);
  ++route.commands;
  ++task.commands;
  task.issued += command.length;
  if (task.issued == task.length) route.tasks.Remove(task);
  return true;
}

void GatewayCopies::Write(Command& command, bool inline_write) {
  const CopyTask& task = *command.task;
  const uint64_t buffer_offset = task.buffer_offset + command.offset;
  if (inline_write) {
    const WriteCommand write{.id = command.id,
                             .route = task.route->id,
                             .remote_endpoint = task.remote_endpoint,
                             .remote_key = task.remote_key,
                             .remote_offset = task.remote_offset};
    std::byte* room = ring_.Reserve(sizeof write + command.length);
    WEFT_CHECK(room != nullptr);
    std::memcpy(room, &write, sizeof write);
    task.op->CopyOut(buffer_offset, {room + sizeof write, command.length});
    ring_.Commit(static_cast<uint8_t>(UplinkKind::kWrite), sizeof write + command.length);
    return;
  }
  CopyCommand copy{
      .id = command.id,
      .route = task.route->id,
      .length = command.length,
      .local_key = command.slot ? kStagingKey : task.region->key,
      .local_offset = command.slot ? *command.slot : task.region_offset + command.offset,
      .remote_endpoint = task.remote_endpoint,
      .remote_key = task.remote_key,
      .remote_offset = task.remote_offset + command.offset};
  if (task.push) {
    if (command.slot) task.op->CopyOut(buffer_offset, {staging_.At(*command.slot), command.length});
    command.offer = offers_.Make(copy.local_key, copy.local_offset, copy.length);
    copy.local_key = command.offer;
    copy.local_offset = 0;
  }
  WEFT_CHECK(ring_.Write(task.push ? UplinkKind::kPush : UplinkKind::kPull, copy));
}

void GatewayCopies::Tick() {
  for (LibraryRoute* route = routes_.first(); route != nullptr;
       route = decltype(routes_)::Next(*route)) {
    route->paused = false;
  }
}

void GatewayCopies::OnResult(const CommandResult& result) {
  // A new gateway may answer a command that we gave up with the old one.
  Command* command = commands_.Find(result.id);
  if (command == nullptr) return;
  if (command->task == nullptr) --fences_sent_;
  Finish(*command, result.error);
}

void GatewayCopies::OnGatewayChanged(bool connected) {
  connected_ = false;
  commands_.ForEach([&](Command& command) { Finish(command, ErrorCode::kTryAgain); });
  chores_ = {};
  fences_sent_ = 0;
  connected_ = connected;
}

void GatewayCopies::Finish(Command& finished, ErrorCode error) {
  const Command command = finished;
  commands_.Release(finished);
  if (command.task == nullptr) {
    if (command.slot) staging_.Release(*command.slot);
    --command.op->pins;
    events_.OnUnpinned(*command.op);
    return;
  }

  CopyTask& task = *command.task;
  LibraryRoute& route = *task.route;
  const bool good = error == ErrorCode::kOk;
  if (command.offer != 0 && !good) {
    // The other gateway may not know yet that the push is off.
    Recall(*task.op, command.offer, command.slot);
  } else {
    if (command.offer != 0) {
      offers_.Withdraw(command.offer);
    } else if (command.slot && good && task.error == ErrorCode::kOk) {
      const ConstBytes arrived(staging_.At(*command.slot), command.length);
      if (task.word != nullptr) {
        std::memcpy(task.word, arrived.data(), sizeof *task.word);
      } else {
        task.op->CopyIn(task.buffer_offset + command.offset, arrived);
      }
    }
    if (command.slot) staging_.Release(*command.slot);
  }
  route.staging_slots -= command.slot ? 1 : 0;
  --route.commands;
  --task.commands;

  if (error == ErrorCode::kTryAgain && task.error == ErrorCode::kOk) {
    task.issued = std::min(task.issued, command.offset);
    route.tasks.Include(task);
    routes_.Include(route);
    route.paused = true;
  } else if (!good && task.error == ErrorCode::kOk) {
    task.error = error;
    route.tasks.Exclude(task);
  }
  EndIfIdle(task);
}

void GatewayCopies::EndIfIdle(CopyTask& task) {
  if (task.commands != 0 || task.route->tasks.Contains(task)) return;
  const CopyTask ended = task;
  tasks_.Release(task);
  events_.OnCopied(ended);
  --ended.op->pins;
  events_.OnUnpinned(*ended.op);
}

}  // namespace weft
