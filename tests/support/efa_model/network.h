// The directory that processes share: its state file, its hosts' sysfs, and who is still alive.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "tests/support/efa_model/mailbox.h"

namespace weft::efa_model {

class Network {
 public:
  explicit Network(std::string directory);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  const std::string& directory() const { return directory_; }
  HostState& host(uint32_t number) const { return state_->hosts.at(number); }
  DeviceState& device(uint32_t number) const { return state_->devices.at(number); }
  ProcessState& process(uint32_t slot) const { return state_->processes.at(slot); }

  OwnerId NewId() { return uint64_t{token_} << 32 | ++last_serial_; }
  bool Alive(OwnerId owner) const;
  // Takes `place` if it is free or its owner has died.
  bool Claim(std::atomic<OwnerId>& place, OwnerId id) const;

 private:
  std::string directory_;
  int fd_ = -1;  // Locks the byte at token_, until the process ends in any way.
  std::shared_ptr<NetworkState> state_;
  uint32_t token_ = 0;
  uint32_t last_serial_ = 0;
};

// Null unless the QP with that id is there.
std::shared_ptr<Mailbox> OpenMailbox(const QpPlace& place, OwnerId id);

void RingDoorbell(ProcessState& process);
// Returns when the doorbell is no longer `seen`, at the timeout, or for no reason.
void AwaitDoorbell(ProcessState& process, uint32_t seen,
                   std::optional<std::chrono::nanoseconds> timeout);

using Gid = std::array<uint8_t, 16>;
Gid GidOf(uint32_t device);
std::optional<uint32_t> DeviceOf(const Gid& gid);

// What stands for /sys on a host of that network.
std::string SysfsRoot(const std::string& directory, uint32_t host);

}  // namespace weft::efa_model
