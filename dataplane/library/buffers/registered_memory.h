// Private registrations: memory that an attachment's endpoints serve to their peers.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "dataplane/base/bytes.h"
#include "dataplane/base/random.h"
#include "weft/registration.h"

namespace weft {

class Tally;

// Only the library's own copies touch it, each under a lease, so closing it waits for no peer and
// for no gateway.
class PrivateMemory {
 public:
  class Lease {
   public:
    // A lease of null is valid.
    explicit Lease(PrivateMemory* memory)
        : memory_(memory),
          valid_(memory == nullptr || (memory->leases_.fetch_add(1) & kClosed) == 0) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      if (memory_ != nullptr) memory_->leases_.fetch_sub(1, std::memory_order_release);
    }

    bool valid() const { return valid_; }

   private:
    PrivateMemory* const memory_;
    const bool valid_;
  };

  bool closed() const { return (leases_.load(std::memory_order_relaxed) & kClosed) != 0; }
  // Refuses new leases, and waits for those that other threads hold.
  void Close();

  MutableBytes bytes;
  uint64_t key = 0;
  uint64_t base = 0;
  Access access = Access::kNone;
  std::shared_ptr<Tally> counter;

 private:
  static constexpr uint32_t kClosed = 1U << 31;

  std::atomic<uint32_t> leases_{0};
};

// The registrations of one attachment. Any thread may use it.
class RegistrationTable {
 public:
  Result<std::shared_ptr<PrivateMemory>> Add(MutableBytes bytes,
                                             const RegistrationOptions& options);
  void Remove(PrivateMemory& memory);
  // Null if there is none.
  std::shared_ptr<PrivateMemory> Find(uint64_t key);

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<PrivateMemory>> by_key_;
  RandomIds random_;
};

// One thread's view of a table. It takes the lock only for a key that is new to it.
class RegistrationFinder {
 public:
  explicit RegistrationFinder(RegistrationTable& table) : table_(table) {}

  // Null if there is none. Good until the next call.
  const std::shared_ptr<PrivateMemory>& Find(uint64_t key);

 private:
  RegistrationTable& table_;
  std::unordered_map<uint64_t, std::shared_ptr<PrivateMemory>> known_;
  size_t sweep_at_ = 0;  // The size at which closed ones are next removed.
  std::shared_ptr<PrivateMemory> none_;
};

}  // namespace weft
