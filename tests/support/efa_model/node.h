// One process's presence on one host of a network.
#pragma once

#include <mutex>
#include <random>
#include <set>
#include <vector>

#include "tests/support/efa_model/network.h"
#include "tests/support/efa_model/profile.h"
#include "tests/support/efa_model/sysfs.h"
#include "tests/support/efa_model/wire.h"

namespace weft::efa_model {

class Node {
 public:
  // The node for the profile's directory and host. It lasts as long as the process.
  static Node& For(const Profile& profile);

  // All that follows needs this lock, except for what never changes. By the time that it returns,
  // the devices have seen all that was posted, and delivered all that has arrived.
  [[nodiscard]] std::unique_lock<std::mutex> LockForCommand();

  const Profile& profile() const { return profile_; }
  Network& network() { return network_; }
  uint32_t process_slot() const { return process_slot_; }
  ProcessState& process() const { return network_.process(process_slot_); }
  std::deque<Device>& devices() { return devices_; }
  Wire& wire() { return wire_; }

  uint64_t Random(uint64_t bound) { return bound == 0 ? 0 : random_() % bound; }
  bool OneIn(uint64_t cases) { return Random(cases) == 0; }
  std::mt19937_64& random() { return random_; }

  void Count(uint32_t device, Counter counter, uint64_t amount = 1);
  uint32_t NewPdNumber() { return ++last_pd_; }
  // 0 if there is none left.
  uint32_t NewLocalKey();
  void ReleaseLocalKey(uint32_t lkey);

  void Add(QueuePair& qp);
  void Remove(QueuePair& qp) { std::erase(qps_, &qp); }

 private:
  explicit Node(Profile profile);
  void JoinNetwork();
  // False if all was quiet.
  bool ServiceQps();
  [[noreturn]] void RunDeviceThread();

  const Profile profile_;
  Network network_;
  uint32_t process_slot_ = 0;
  std::mutex mutex_;
  std::mt19937_64 random_;
  std::deque<Device> devices_;
  std::vector<QueuePair*> qps_;
  Wire wire_;
  uint32_t last_pd_ = 0;
  uint32_t key_generation_ = 0;
  std::vector<uint32_t> free_mr_slots_;

  bool thread_started_ = false;
  std::atomic<int> waiting_commands_ = 0;
  std::set<uint32_t> stale_counter_files_;
  Clock::time_point write_counters_at_ = Clock::time_point::max();
};

}  // namespace weft::efa_model
