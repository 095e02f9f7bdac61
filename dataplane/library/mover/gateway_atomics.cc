#include "dataplane/library/mover/gateway_atomics.h"

#include <utility>

namespace weft {
namespace {

// Keeps these commands' ids apart from those of copies.
constexpr CommandId kAtomicIdBit = CommandId{1} << 31;

}  // namespace

uint64_t GatewayAtomics::Start(LibraryRoute& route, const Description& description) {
  routes_.Open(route);
  RouteAtomics& group = by_route_[&route];
  group.route = &route;
  Atomic& atomic = atomics_.Acquire();
  atomic = {description, {}, atomic.id, &group};
  group.unanswered.PushBack(atomic);
  ready_.Include(group);
  return atomic.id;
}

void GatewayAtomics::Forget(uint64_t id) {
  Atomic* atomic = atomics_.Find(id);
  if (atomic == nullptr) return;
  atomic->forgotten = true;
  if (!atomic->in_flight) Drop(*atomic);
}

void GatewayAtomics::Drop(Atomic& atomic) {
  RouteAtomics& group = *atomic.group;
  group.unanswered.Remove(atomic);
  // The window has moved, which may let another go.
  if (!group.unanswered.empty()) ready_.Include(group);
  atomics_.Release(atomic);
}

size_t GatewayAtomics::WriteCommands() {
  size_t written = 0;
  for (RouteAtomics *group = ready_.first(), *next = nullptr; group != nullptr; group = next) {
    next = decltype(ready_)::Next(*group);
    if (WriteAll(*group, written)) ready_.Remove(*group);
  }
  return written;
}

bool GatewayAtomics::WriteAll(RouteAtomics& group, size_t& written) {
  Atomic* const oldest = group.unanswered.first();
  if (oldest != nullptr && (group.route->id == 0 || group.paused)) return false;
  for (Atomic* atomic = oldest; atomic != nullptr; atomic = Atomics::Next(*atomic)) {
    // The first answer names the session, and the others would only be sent back.
    if (group.session == 0 && atomic != oldest) break;
    if (atomic->in_flight) continue;
    if (atomic->serial == 0) atomic->serial = ++group.last_serial;
    if (atomic->serial - oldest->serial >= kAtomicWindow) break;
    // Half of the commands are kept for each route's oldest, so a stalled route starves no other.
    const size_t bound = atomic == oldest ? kCommands : kCommands / 2;
    if (in_flight_ >= bound || !Write(*atomic)) return false;
    ++written;
  }
  return true;
}

bool GatewayAtomics::Write(Atomic& atomic) {
  const RouteAtomics& group = *atomic.group;
  const ConstBytes ranges = std::as_bytes(atomic.ranges);
  const size_t size = sizeof(AtomicCommand) + ranges.size() + atomic.inputs.size();
  std::byte* room = ring_.Reserve(size);
  if (room == nullptr) return false;
  if (!atomic.in_doubt) atomic.session = group.session;
  const AtomicCommand command{.id = atomic.id | kAtomicIdBit,
                              .route = group.route->id,
                              .spec = atomic.spec,
                              .ranges = static_cast<uint8_t>(atomic.ranges.size()),
                              .remote_endpoint = atomic.grantor,
                              .session = atomic.session,
                              .serial = atomic.serial,
                              .settled = group.unanswered.first()->serial};
  for (const ConstBytes part : {AsBytes(command), ranges, atomic.inputs}) {
    CopyBytes(room, part.data(), part.size());
    room += part.size();
  }
  ring_.Commit(static_cast<uint8_t>(UplinkKind::kAtomic), size);
  atomic.in_flight = true;
  ++in_flight_;
  return true;
}

void GatewayAtomics::Resume() {
  for (RouteAtomics* group = ready_.first(); group; group = decltype(ready_)::Next(*group)) {
    group->paused = false;
  }
}

void GatewayAtomics::Resume(const LibraryRoute& route) {
  if (const auto group = by_route_.find(&route); group != by_route_.end()) {
    group->second.paused = false;
  }
}

void GatewayAtomics::Repeat(Atomic& atomic) {
  if (atomic.forgotten) return Drop(atomic);
  // From now on only the session that may have executed it can answer for it.
  atomic.in_doubt = atomic.session != 0;
  atomic.group->paused = true;
  ready_.Include(*atomic.group);
}

std::optional<uint64_t> GatewayAtomics::OnResult(const AtomicResult& result) {
  Atomic* atomic = atomics_.Find(result.id & ~kAtomicIdBit);
  if (atomic == nullptr || !std::exchange(atomic->in_flight, false)) return std::nullopt;
  --in_flight_;
  if (result.error == ErrorCode::kTryAgain) {
    Repeat(*atomic);
    return std::nullopt;
  }
  if (result.error == ErrorCode::kOutcomeUnknown) {
    atomic->group->session = result.session;
    if (!atomic->in_doubt && !atomic->forgotten) {
      ready_.Include(*atomic->group);
      return std::nullopt;
    }
  }
  const auto op = atomic->forgotten ? std::nullopt : std::optional(atomic->op);
  Drop(*atomic);
  return op;
}

void GatewayAtomics::OnGatewayChanged() {
  in_flight_ = 0;
  atomics_.ForEach([this](Atomic& atomic) {
    if (std::exchange(atomic.in_flight, false)) Repeat(atomic);
  });
}

}  // namespace weft
