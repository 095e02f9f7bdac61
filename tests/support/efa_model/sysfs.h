// Each device's directory of hw_counters, as the kernel would show it.
#pragma once

#include <map>
#include <set>
#include <string>

#include "tests/support/efa_model/network.h"

namespace weft::efa_model {

// As after udev's renaming: nothing in it says "efa".
std::string DeviceName(uint32_t device);
std::string SysfsPath(const Network& network, uint32_t device);
// Leaves existing files as they are.
void CreateSysfs(const Network& network, uint32_t device);

// Copies counters to their files. Whoever changes a counter does so, as its host may be asleep.
class CounterFiles {
 public:
  explicit CounterFiles(const Network& network) : network_(network) {}

  // Returns the devices that changed meanwhile, and must be written again.
  std::set<uint32_t> Write(const std::set<uint32_t>& devices);

 private:
  const Network& network_;
  std::map<uint32_t, std::array<uint64_t, kHardwareCounterCount>> written_;
};

}  // namespace weft::efa_model
