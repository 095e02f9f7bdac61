#include "tests/support/efa_model/device.h"

#include <thread>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {

DeviceState& Device::state() const { return node.network().device(number); }

std::atomic<uint64_t>& Device::gauge(Gauge which) const {
  return node.process().gauges[number % kDevicesPerHost][which];
}

uint16_t Device::FindAh(uint32_t pd, uint32_t destination) const {
  for (size_t ah = 0; ah < ahs.size(); ++ah) {
    if (ahs[ah].live && ahs[ah].pd == pd && ahs[ah].destination == destination) return ah;
  }
  return kNoAh;
}

void Device::AwaitFirmware() {
  if (!efa) return;
  while (!node.network().host(node.profile().host).TakeCommand()) {
    ++state().counters[kDisturbedCommands];
    std::this_thread::sleep_for(kStallStep);
  }
  ++state().counters[kCommands];
  const std::lock_guard lock(firmware);
  std::this_thread::sleep_for(std::chrono::microseconds(node.profile().command_us));
}

}  // namespace weft::efa_model
