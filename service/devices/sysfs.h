// Reads the kernel's small files. Any of them may be missing, unreadable or odd.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft::devices {

// Returns the names in a directory in order, or none if it cannot be read.
std::vector<std::string> ListDirectory(const std::string& directory);

// Returns a file's text without the white space around it, or nothing if it cannot be read or is
// too long for one value. It never waits for a writer.
std::optional<std::string> ReadValue(const std::string& file);

// Returns nothing unless the file holds one decimal number of 64 bits.
std::optional<uint64_t> ReadNumber(const std::string& file);

struct HardwareCounter {
  std::string port;  // This is empty for a counter of the whole device.
  std::string name;
  uint64_t value = 0;
};

struct HardwareCounters {
  std::vector<HardwareCounter> counters;
  size_t unreadable = 0;  // This counts the files that gave no number.
};

// Reads all hw_counters of the device whose directory is `sysfs_path`, and of its ports.
HardwareCounters ReadHardwareCounters(const std::string& sysfs_path);

}  // namespace weft::devices
