// The poller's two ways to and from other threads, and the way to wait for them, for a program
// that has only one.
#include "dataplane/base/idler.h"
#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/events.h"
#include "tests/simulation/nodes/world.h"

// Nothing can happen while a fiber spins, so after its first spin it yields or sleeps at once.
bool weft::Idler::Yield() {
  using simulation::microseconds;
  simulation::World& world = simulation::World::Get();
  spin_passes_ = 0;
  const bool yields = patience_ > Duration() && world.OneIn(4);
  if (yields) world.Sleep(world.Between(microseconds(10), microseconds(1000)));
  last_yield_ = world.now();
  return yields;
}

// Fibers share no core.
bool weft::Idler::YieldUnasked(Instant /*now*/) {
  share_at_ = kNever;
  return false;
}

namespace weft::gateway {

using simulation::World;

// Unlike the product's, this returns at once. The caller keeps `function` and wakes the poller.
void CallQueue::Call(const std::function<void()>& function) {
  queued_.push_back(new Waiting{.function = function});
  has_calls_ = true;
}

void CallQueue::RunCalls() {
  has_calls_ = false;
  for (const Waiting* waiting : std::exchange(queued_, {})) {
    waiting->function();
    delete waiting;
  }
}

void CallQueue::ClearWakeups() {}

Events::Events(std::function<void(FabricId, const IpPort&)> no_dialler)
    : no_dialler_(std::move(no_dialler)) {}

void Events::Finish() {}

void Events::Post(std::function<void()> event) { World::Get().After({}, std::move(event)); }

void Events::DialNeeded(FabricId fabric, const IpPort& peer) {
  Post([this, fabric, peer] { no_dialler_(fabric, peer); });
}

void Events::EndpointBroken(EndpointId /*id*/, const std::string& reason) {
  World::Get().Fail("a gateway gave up on an endpoint: " + reason);
}

void Events::RegionFaulted(RegionKey /*write_key*/) { World::Get().Fail("a region faulted"); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the product's signature.
void Events::PeerChanged(PeerEvent event) {
  constexpr std::string_view kKinds[] = {"up", "down", "failed", "warning"};
  World::Get().Note(Concat("route to ", event.peer.ToString(), " ",
                           kKinds[static_cast<size_t>(event.kind)], " ", event.cause));
}

}  // namespace weft::gateway
