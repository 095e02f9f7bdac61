// Injects faults into running processes, and reads the model's counters.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "tests/support/efa_model/network.h"

namespace weft::efa_model {

struct Rail {
  uint32_t host = 0;
  uint32_t index = 0;
};

// Faults belong to the device: they can be set before a process starts, and outlast it.
class Control {
 public:
  explicit Control(std::string directory) : network_(std::move(directory)) {}

  // The device goes silent in both directions, once that many more bytes have crossed it.
  void Fail(Rail rail, uint64_t after_bytes = 0);
  void Restore(Rail rail);

  // Requests from this device get no answer from that host. Requests from there still work.
  void Silence(Rail from, uint32_t to_host, bool silent = true);

  // The next `count` SRD requests of that kind fail with `vendor_error`.
  void InjectError(Rail rail, uint32_t vendor_error, uint64_t count = 1,
                   Requests into = Requests::kAll);

  void DisturbCommands(Rail rail, Disturbance disturbance);
  // The host's devices run this many more commands in all, and stall the rest. No count ends that.
  void AllowCommands(uint32_t host, std::optional<uint64_t> count);

  // Moves the device's QPs to the error state, and returns how many it had.
  int KillQps(Rail rail);

  // By the names in shared_state.h. Gauges cover the processes that are alive.
  std::map<std::string, uint64_t> Counters(Rail rail) const;

 private:
  DeviceState& StateOf(Rail rail) const;

  Network network_;
};

}  // namespace weft::efa_model
