// Registrations: a program's own memory, which its endpoints serve to their peers.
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

class Counter;

// Only the library's own copies touch it, each for the length of a Use, so closing it waits for no
// peer and for no gateway.
class RegisteredMemory {
 public:
  class Use {
   public:
    // Null stands for memory that is not registered, whose use is always valid.
    explicit Use(RegisteredMemory* memory)
        : memory_(memory),
          valid_(memory == nullptr || (memory->uses_.fetch_add(1) & kClosed) == 0) {}
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      if (memory_ != nullptr) memory_->uses_.fetch_sub(1, std::memory_order_release);
    }

    bool valid() const { return valid_; }

   private:
    RegisteredMemory* const memory_;
    const bool valid_;
  };

  bool closed() const { return (uses_.load(std::memory_order_relaxed) & kClosed) != 0; }
  // Refuses new leases, and waits for those of other threads to end.
  void Close();

  MutableBytes bytes;
  uint64_t key = 0;
  uint64_t base = 0;
  Access access = Access::kNone;
  std::shared_ptr<Counter> counter;

 private:
  static constexpr uint32_t kClosed = 1U << 31;

  std::atomic<uint32_t> uses_{0};
};

inline Status NoSuchRegistration() {
  return {ErrorCode::kInvalidKey, "it has no registration with this key"};
}

// The registrations of one attachment. Any thread may use it.
class RegistrationTable {
 public:
  Result<std::shared_ptr<RegisteredMemory>> Add(MutableBytes bytes,
                                                const RegistrationOptions& options);
  void Remove(RegisteredMemory& memory);
  // Null if there is none.
  std::shared_ptr<RegisteredMemory> Find(uint64_t key);

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<RegisteredMemory>> by_key_;
  RandomIds random_;
};

// One thread's view of a table. It takes the lock only for a key that is new to it.
class RegistrationFinder {
 public:
  explicit RegistrationFinder(RegistrationTable& table) : table_(table) {}

  // Null if there is none. The reference is valid until the next call.
  const std::shared_ptr<RegisteredMemory>& Find(uint64_t key);

 private:
  RegistrationTable& table_;
  std::unordered_map<uint64_t, std::shared_ptr<RegisteredMemory>> known_;
  size_t sweep_at_ = 0;  // The size at which closed ones are next removed.
  std::shared_ptr<RegisteredMemory> none_;
};

}  // namespace weft
