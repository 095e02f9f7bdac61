// The files of sysfs through which programs find a host's devices, and read their counters.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "tests/support/efa_model/network.h"
#include "tests/support/efa_model/profile.h"

namespace weft::efa_model {

inline constexpr uint32_t kAmazonVendorId = 0x1d0f;
inline constexpr uint32_t kDeviceFileMajor = 231;
inline constexpr uint32_t kFirstDeviceFileMinor = 192;

// Leaves alone what an earlier process of the host has made. Other vendors' device files are first.
void CreateSysfs(const Profile& profile);

class CounterFiles {
 public:
  explicit CounterFiles(const Network& network) : network_(network) {}

  // Returns the devices whose counters changed meanwhile.
  std::set<uint32_t> Write(const std::set<uint32_t>& devices);

 private:
  const Network& network_;
  std::map<uint32_t, std::array<uint64_t, kHardwareCounterCount>> written_;
};

}  // namespace weft::efa_model
