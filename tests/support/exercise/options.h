#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace weft::exercise {

// The command line. main.cc describes each flag.
struct Options {
  std::string domain;
  std::string name;
  bool provisioned = false;
  std::string peer;
  std::string region;
  size_t region_size = 0;
  uint64_t count = 0;
  uint64_t seed = 0;
  size_t min_size = 0;
  size_t max_size = 0;
  size_t window = 0;
  bool tagged = false;
  bool shared = false;
  bool verify = true;
  bool linger = false;
  bool persist = false;
  std::vector<std::string> stalled;
  uint64_t max_gap_us = 0;
  uint64_t workers = 0;
  std::string end;
};

}  // namespace weft::exercise
