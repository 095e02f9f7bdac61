#include "dataplane/library/mover/gateway_atomics.h"

#include <utility>

namespace weft {
namespace {

// Keeps these commands' ids apart from the GatewayCopies's.
constexpr CommandId kAtomicIdBit = CommandId{1} << 31;

using Tasks = decltype(LibraryRoute::atomics);

}  // namespace

void GatewayAtomics::Start(Op& op, EndpointId grantor) {
  AtomicTask& task = tasks_.Acquire();
  task = {.id = task.id, .op = &op, .route = op.route, .grantor = grantor};
  op.peer_op = task.id;
  task.route->atomics.PushBack(task);
  routes_.Include(*task.route);
}

void GatewayAtomics::Forget(const Op& op) {
  AtomicTask* task = tasks_.Find(op.peer_op);
  if (task == nullptr || task->op != &op) return;
  task->op = nullptr;
  if (!task->in_flight) Drop(*task);
}

void GatewayAtomics::Drop(AtomicTask& task) {
  task.route->atomics.Remove(task);
  // The window has moved.
  if (!task.route->atomics.empty()) routes_.Include(*task.route);
  tasks_.Release(task);
}

size_t GatewayAtomics::Issue() {
  size_t issued = 0;
  for (LibraryRoute *route = routes_.first(), *next = nullptr; route != nullptr; route = next) {
    next = decltype(routes_)::Next(*route);
    if (IssueAll(*route, issued)) routes_.Remove(*route);
  }
  return issued;
}

bool GatewayAtomics::IssueAll(LibraryRoute& route, size_t& issued) {
  const AtomicTask* oldest = route.atomics.first();
  if (oldest != nullptr && (route.id == 0 || route.atomics_paused)) return false;
  for (AtomicTask* task = route.atomics.first(); task != nullptr; task = Tasks::Next(*task)) {
    // The first answer names the session, and the others would only be sent back.
    if (route.session == 0 && task != oldest) break;
    if (task->in_flight) continue;
    if (task->serial == 0) task->serial = ++route.last_serial;
    if (task->serial - oldest->serial >= kAtomicWindow) break;
    const size_t bound = task == oldest ? kCommands : kCommands / 2;
    if (in_flight_ >= bound || !Write(*task)) return false;
    ++issued;
  }
  return true;
}

bool GatewayAtomics::Write(AtomicTask& task) {
  const OpLists& lists = *task.op->lists;
  const ConstBytes ranges = std::as_bytes(std::span(lists.ranges));
  const size_t size = sizeof(AtomicCommand) + ranges.size() + lists.copy.size();
  std::byte* room = ring_.Reserve(size);
  if (room == nullptr) return false;
  if (!task.in_doubt) task.session = task.route->session;
  const AtomicCommand command{.id = task.id | kAtomicIdBit,
                              .route = task.route->id,
                              .spec = task.op->atomic,
                              .ranges = static_cast<uint8_t>(lists.ranges.size()),
                              .remote_endpoint = task.grantor,
                              .session = task.session,
                              .serial = task.serial,
                              .settled = task.route->atomics.first()->serial};
  for (const ConstBytes part : {AsBytes(command), ranges, ConstBytes(lists.copy)}) {
    CopyBytes(room, part.data(), part.size());
    room += part.size();
  }
  ring_.Commit(static_cast<uint8_t>(UplinkKind::kAtomic), size);
  task.in_flight = true;
  ++in_flight_;
  return true;
}

void GatewayAtomics::Tick() {
  for (LibraryRoute* route = routes_.first(); route != nullptr;
       route = decltype(routes_)::Next(*route)) {
    route->atomics_paused = false;
  }
}

void GatewayAtomics::Repeat(AtomicTask& task) {
  if (task.op == nullptr) {
    Drop(task);
    return;
  }
  // From now on only the session that may have executed it can answer for it.
  task.in_doubt = task.session != 0;
  task.route->atomics_paused = true;
  routes_.Include(*task.route);
}

void GatewayAtomics::OnResult(const AtomicResult& result, ConstBytes fetched) {
  AtomicTask* task = tasks_.Find(result.id & ~kAtomicIdBit);
  if (task == nullptr || !std::exchange(task->in_flight, false)) return;
  --in_flight_;
  if (result.error == ErrorCode::kTryAgain) {
    Repeat(*task);
    return;
  }
  if (result.error == ErrorCode::kOutcomeUnknown) {
    task->route->session = result.session;
    if (!task->in_doubt && task->op != nullptr) {
      routes_.Include(*task->route);
      return;
    }
  }
  Op* op = task->op;
  Drop(*task);
  if (op != nullptr) events_.OnAtomicDone(*op, result.error, fetched);
}

void GatewayAtomics::OnGatewayChanged() {
  in_flight_ = 0;
  tasks_.ForEach([this](AtomicTask& task) {
    if (std::exchange(task.in_flight, false)) Repeat(task);
  });
}

}  // namespace weft
