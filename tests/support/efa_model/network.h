// The directory that processes share: its state file, its mailboxes, and who is still alive.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "tests/support/efa_model/shared_state.h"

namespace weft::efa_model {

class Network {
 public:
  explicit Network(std::string directory);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  const std::string& directory() const { return directory_; }
  DeviceState& device(uint32_t number) const { return state_->devices.at(number); }
  ProcessState& process(uint32_t slot) const { return state_->processes.at(slot); }

  OwnerId NewId() { return uint64_t{token_} << 32 | ++last_serial_; }
  bool Alive(OwnerId owner) const;
  // Takes `place` if it is free or its owner has died.
  bool Claim(std::atomic<OwnerId>& place, OwnerId id) const;

  std::shared_ptr<Mailbox> CreateMailbox(OwnerId id, uint32_t depth) const;
  // Null if it has been removed.
  std::shared_ptr<Mailbox> OpenMailbox(OwnerId id) const;
  void RemoveMailbox(OwnerId id) const;

 private:
  std::string MailboxPath(OwnerId id) const;

  std::string directory_;
  int fd_ = -1;  // Locks the byte at token_, until the process ends in any way.
  std::shared_ptr<NetworkState> state_;
  uint32_t token_ = 0;
  uint32_t last_serial_ = 0;
};

void RingDoorbell(ProcessState& process);
// Returns when the doorbell is no longer `seen`, at the timeout, or for no reason.
void AwaitDoorbell(ProcessState& process, uint32_t seen,
                   std::optional<std::chrono::nanoseconds> timeout);

ibv_gid GidOf(uint32_t device);
std::optional<uint32_t> DeviceOf(const ibv_gid& gid);

}  // namespace weft::efa_model
