// The loops that libweft and libfabric both run. Like ucx_perftest's, they reuse one buffer for
// each direction, keep a window of operations in flight and never look at the bytes.
//
// A Messenger has:
//   std::string Name(), void Connect(std::string name)  find the other end
//   void Send(size_t size), void Receive(size_t size)  post a tagged operation
//   void Progress()                                    collect completions
//   uint64_t sends_in_flight, receives_in_flight
#pragma once

#include <cstddef>
#include <cstdint>

#include "tests/bench/pair.h"

namespace weft::bench {

// ucx_perftest is given the same.
inline constexpr uint64_t kWindow = 32;
inline constexpr uint64_t kTag = 7;
// Operations that a loop on one core times together.
inline constexpr uint64_t kBatch = 1024;

template <typename Messenger>
void Drain(Messenger& messenger) {
  while (messenger.sends_in_flight + messenger.receives_in_flight > 0) messenger.Progress();
}

template <typename Messenger>
void PingPong(Messenger& messenger, bool active, size_t size, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    if (active) messenger.Send(size);
    messenger.Receive(size);
    while (messenger.receives_in_flight > 0) messenger.Progress();
    if (!active) messenger.Send(size);
  }
  Drain(messenger);
}

// Ends only when the receiver has everything, so that no buffer can flatter the rate.
template <typename Messenger>
void Stream(Messenger& messenger, bool active, size_t size, uint64_t count) {
  if (active) {
    for (uint64_t i = 0; i < count; ++i) {
      while (messenger.sends_in_flight >= kWindow) messenger.Progress();
      messenger.Send(size);
    }
    messenger.Receive(1);
  } else {
    for (uint64_t i = 0; i < count; ++i) {
      while (messenger.receives_in_flight >= kWindow) messenger.Progress();
      messenger.Receive(size);
    }
    Drain(messenger);
    messenger.Send(1);
  }
  Drain(messenger);
}

// One thread plays both ends, so the time is that of the calls, with no cache line changing cores.
template <typename Messenger>
void MeasureCalls(const Workload& workload, Messenger& from, Messenger& to) {
  from.Connect(to.Name());
  to.Connect(from.Name());
  const uint64_t turns = (kBatch + workload.depth - 1) / workload.depth;
  MeasureFastest(workload, turns * workload.depth, [&] {
    for (uint64_t turn = 0; turn < turns; ++turn) {
      for (uint64_t i = 0; i < workload.depth; ++i) to.Receive(workload.size);
      for (uint64_t i = 0; i < workload.depth; ++i) from.Send(workload.size);
      while (from.sends_in_flight + to.receives_in_flight > 0) {
        from.Progress();
        to.Progress();
      }
    }
  });
}

}  // namespace weft::bench
