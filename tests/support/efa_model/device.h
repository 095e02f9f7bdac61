// One device, as one process has it.
#pragma once

#include <bitset>
#include <deque>
#include <mutex>

#include "tests/support/efa_model/shared_state.h"

namespace weft::efa_model {

class Node;

struct Ah {
  bool live = false;
  uint32_t generation = 0;  // It rises when the AH is destroyed, as its number is used again.
  uint32_t pd = 0;
  uint32_t destination = 0;
};

struct Device {
  Device(Node& owner, uint32_t device_number, bool is_efa)
      : node(owner), number(device_number), efa(is_efa) {}

  DeviceState& state() const;
  std::atomic<uint64_t>& gauge(Gauge which) const;
  // The number of an AH in `pd` for that device, or kNoAh.
  uint16_t FindAh(uint32_t pd, uint32_t destination) const;
  // Takes as long as the firmware does over a command. Call it without the node's lock.
  void AwaitFirmware();

  Node& node;
  const uint32_t number;
  const bool efa;      // Another vendor's device answers only queries.
  std::deque<Ah> ahs;  // By AH number.
  std::bitset<kMaxDevices> answered_by;
  std::mutex firmware;  // It runs one command at a time.
};

// Counts towards a gauge for as long as it lives.
class Usage {
 public:
  Usage(const Device& device, Gauge which, uint64_t amount = 1)
      : gauge_(device.gauge(which)), amount_(amount) {
    gauge_ += amount_;
  }
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage() { gauge_ -= amount_; }

 private:
  std::atomic<uint64_t>& gauge_;
  uint64_t amount_;
};

}  // namespace weft::efa_model
