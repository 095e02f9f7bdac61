#include "tests/simulation/shares/workloads.h"

#include <algorithm>
#include <vector>

namespace weft::simulation {
namespace {

constexpr size_t kPingBytes = 8;
constexpr size_t kRoundTrips = 300;

}  // namespace

Flood::Flood(Node& from, Node& to, const DomainName& source, const DomainName& destination,
             size_t size, int pairs) {
  constexpr Duration kPause = microseconds(200);
  for (int i = 0; i < pairs; ++i) {
    Poster& sender = posters_.emplace_back(from, source, kPause);
    Poster& receiver = posters_.emplace_back(to, destination, kPause);
    sender.Meet(receiver);
    sender.on_completion = [&sender, size](const Completion&) { sender.Send(size); };
    receiver.on_completion = [this, &receiver, size](const Completion& received) {
      received_bytes_ += received.size;
      receiver.Receive(size);
    };
  }
  // Only now, so that the setting up does not run under load.
  for (size_t i = 0; i < posters_.size(); i += 2) {
    for (int posted = 0; posted < 32; ++posted) {
      posters_[i + 1].Receive(size);
      posters_[i].Send(size);
    }
  }
}

Pinger::Pinger(Node& from, Node& to, const DomainName& name)
    : asker_(from, name, microseconds(10)), answerer_(to, name, microseconds(10)) {
  asker_.Meet(answerer_);
  answerer_.Meet(asker_);
  answerer_.Receive(kPingBytes);
  answerer_.on_completion = [this](const Completion& completion) {
    if (completion.operation != Operation::kReceive) return;
    answerer_.Receive(kPingBytes);
    answerer_.Send(kPingBytes);
  };
  asker_.on_completion = [this](const Completion& completion) {
    if (completion.operation == Operation::kReceive) answered_at_ = World::Get().now();
  };
}

Duration Pinger::MeasureP99() {
  World& world = World::Get();
  std::vector<Duration> times;
  while (times.size() < kRoundTrips) {
    const Instant start = world.now();
    asker_.Receive(kPingBytes);
    asker_.Send(kPingBytes);
    while (answered_at_ <= start) world.Sleep(microseconds(100));
    times.push_back(answered_at_ - start);
    world.Sleep(Duration(world.Below(200'000)));  // So that pings meet every phase of a flood.
  }
  std::ranges::sort(times);
  return times[times.size() * 99 / 100];
}

}  // namespace weft::simulation
