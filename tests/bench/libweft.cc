// Weft's loops, on the public API: --loop=pingpong, stream, write, calls, match-receives or
// match-messages.

#include <array>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "absl/flags/flag.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"
#include "weft/weft.h"

ABSL_FLAG(std::string, active_socket, "", "The gateway of the side that sends first");
ABSL_FLAG(std::string, passive_socket, "", "The gateway of the other side");
ABSL_FLAG(bool, shared, false, "Keep the buffers in shared regions");
ABSL_FLAG(bool, scattered, false, "Match tags that are far apart, instead of consecutive ones");
ABSL_FLAG(bool, wait, false, "Call Wait, which gives the core to a gateway, instead of Poll");

namespace weft::bench {
namespace {

class Messenger {
 public:
  Messenger(bool active, size_t size, const EndpointOptions& options = {})
      : domain_(Domain::Attach(
                    {.socket = absl::GetFlag(active ? FLAGS_active_socket : FLAGS_passive_socket)})
                    .OrThrow()),
        outgoing_(Allocate(size)),
        incoming_(Allocate(size)),
        endpoint_(domain_.CreateEndpoint(options).OrThrow()) {}

  std::string Name() const {
    return {reinterpret_cast<const char*>(endpoint_.address().bytes.data()), Address::kSize};
  }

  void Connect(const std::string& name) {
    Address address;
    std::memcpy(address.bytes.data(), name.data(), Address::kSize);
    peer_ = endpoint_.Resolve(address).OrThrow();
  }

  Domain& domain() { return domain_; }

  // Inlined, as the calls in the peers' loops are.
  [[gnu::always_inline]] void Send(size_t size, uint64_t tag = kTag) {
    Post([&] { return endpoint_.Send(peer_, {outgoing_, size}, {.tag = tag}); });
    ++sends_in_flight;
  }

  [[gnu::always_inline]] void Receive(size_t size, uint64_t tag = kTag) {
    Post([&] { return endpoint_.Receive({incoming_, size}, {.tag = tag}); });
    ++receives_in_flight;
  }

  void Write(const Region& to, size_t size) {
    Post([&] { return endpoint_.Write(to, 0, {outgoing_, size}); });
    ++sends_in_flight;
  }

  void Progress() {
    const size_t count = wait_ ? endpoint_.Wait(completions_) : endpoint_.Poll(completions_);
    for (const Completion& completion : std::span(completions_).first(count)) {
      completion.status.OrThrow();
      --(completion.operation == Operation::kReceive ? receives_in_flight : sends_in_flight);
    }
  }

  uint64_t sends_in_flight = 0;
  uint64_t receives_in_flight = 0;

 private:
  std::byte* Allocate(size_t size) {
    if (!absl::GetFlag(FLAGS_shared)) return Touch(MapMemory(size)).data();
    return Touch(regions_.emplace_back(domain_.CreateRegion(size).OrThrow()).bytes()).data();
  }

  template <typename Call>
  [[gnu::always_inline]] void Post(Call call) {
    Status status = call();
    for (; status.code() == ErrorCode::kTryAgain; status = call()) Progress();
    status.OrThrow();
  }

  bool wait_ = absl::GetFlag(FLAGS_wait);
  Domain domain_;
  std::vector<Region> regions_;
  std::byte* outgoing_;
  std::byte* incoming_;
  Endpoint endpoint_;
  Peer peer_;
  std::array<Completion, kWindow> completions_;
};

void MeasureWrites(const Side& side, const Workload& workload, Messenger& messenger) {
  Region region;
  if (side.active()) {
    region = messenger.domain().OpenRegion(side.Exchange({})).OrThrow();
  } else {
    region = messenger.domain().CreateRegion(workload.size).OrThrow();
    side.Exchange(region.name());
  }
  Measure(side, workload, [&](uint64_t count) {
    for (uint64_t i = 0; side.active() && i < count; ++i) {
      while (messenger.sends_in_flight >= kWindow) messenger.Progress();
      messenger.Write(region, workload.size);
    }
    Drain(messenger);
  });
  side.Barrier();
}

// Receives, or else messages, wait with distinct tags, and are matched from the last to the first.
// Only the matching is timed.
void MeasureMatching(const Workload& workload, bool receives_wait) {
  const uint64_t depth = workload.depth;
  Messenger from(true, workload.size);
  Messenger to(false, workload.size, {.receive_queue_size = static_cast<uint32_t>(depth)});
  from.Connect(to.Name());
  to.Connect(from.Name());
  const auto settle = [&](uint64_t receives_left) {
    // A receiver that never answers rests between batches, which would hide the cost of matching.
    from.Receive(workload.size);
    to.Send(workload.size);
    while (from.sends_in_flight + from.receives_in_flight > 0 ||
           to.receives_in_flight > receives_left) {
      from.Progress();
      to.Progress();
    }
  };
  // Odd, so the tags stay distinct.
  const uint64_t spread = absl::GetFlag(FLAGS_scattered) ? 0xd6e8feb86659fd93 : 1;
  const auto prepare = [&] {
    for (uint64_t tag = 0; tag < depth; ++tag) {
      receives_wait ? to.Receive(workload.size, tag * spread)
                    : from.Send(workload.size, tag * spread);
      if (!receives_wait && tag % kWindow == 0) settle(0);
    }
    if (receives_wait) return;
    // Once this one has arrived, so have all the others.
    from.Send(workload.size, depth * spread);
    to.Receive(workload.size, depth * spread);
    settle(0);
  };
  const auto match = [&] {
    for (uint64_t tag = depth; tag-- > 0;) {
      receives_wait ? from.Send(workload.size, tag * spread)
                    : to.Receive(workload.size, tag * spread);
      if (tag % kWindow == 0) settle(receives_wait ? tag : 0);
    }
  };
  MeasureFastest(workload, depth, match, prepare);
}

void Run(const Workload& workload) {
  if (workload.loop == "match-receives") return MeasureMatching(workload, true);
  if (workload.loop == "match-messages") return MeasureMatching(workload, false);
  if (workload.loop == "calls") {
    Messenger from(true, workload.size);
    Messenger to(false, workload.size);
    return MeasureCalls(workload, from, to);
  }
  const Side side;
  Messenger messenger(side.active(), workload.size);
  messenger.Connect(side.Exchange(messenger.Name()));
  const size_t size = workload.size;
  if (workload.loop == "pingpong") {
    const auto loop = [&](uint64_t count) { PingPong(messenger, side.active(), size, count); };
    Measure(side, workload, loop, /*passes=*/2);
  } else if (workload.loop == "stream") {
    Measure(side, workload, [&](uint64_t count) { Stream(messenger, side.active(), size, count); });
  } else if (workload.loop == "write") {
    MeasureWrites(side, workload, messenger);
  } else {
    throw std::invalid_argument(
        "--loop must be pingpong, stream, write, calls, match-receives or match-messages");
  }
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
