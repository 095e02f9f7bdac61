// Where the ends of operations go: queues of entries, and counters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class QueueState;
class CounterState;
}  // namespace internal

// Classes of operations, as a set of bits. Plain atomics are writes, and fetching ones reads.
enum class Classes : uint8_t {
  kNone = 0,
  kSend = 1,
  kReceive = 2,
  kRead = 4,
  kWrite = 8,
  // A peer read or wrote through this endpoint. A queue gets an entry only for what carries data.
  kRemoteRead = 16,
  kRemoteWrite = 32,
  kAll = 63,
};

constexpr Classes operator|(Classes a, Classes b) {
  return static_cast<Classes>(static_cast<uint8_t>(a) | static_cast<uint8_t>(b));
}
constexpr bool Includes(Classes set, Classes wanted) {
  return (static_cast<uint8_t>(wanted) & ~static_cast<uint8_t>(set)) == 0;
}

inline constexpr uint64_t kNoUserId = ~uint64_t{0};

// The end of one operation.
struct Completion {
  Status status;            // On failure, this names the peer or region and the cause.
  uint64_t context = 0;     // This is the context in the operation's options.
  size_t size = 0;          // This many bytes were moved.
  size_t message_size = 0;  // The whole message's length exceeds `size` if it was truncated.
  uint64_t tag = 0;         // This is the message's tag, or 0 if it had none.
  uint64_t data = 0;        // If `has_data`, the sender, writer or reader gave this.
  void* buffer = nullptr;   // A received message starts here. It is null for a list of buffers.
  Peer peer;                // This is the other end, by its address vector's handle if it has one.
  uint64_t user_id = kNoUserId;  // This is the peer's id in the address vector.
  uint32_t endpoint = 0;         // This is the endpoint's EndpointOptions::id.
  Operation operation = Operation::kNone;
  bool tagged = false;
  bool has_data = false;
  bool released = false;  // This is the last entry of a multi-receive buffer, which is free again.
};

struct QueueOptions {
  // While it holds this many entries, calls that would add one get kTryAgain. Operations already
  // accepted still add theirs.
  size_t size = 1024;
};

// Takes the completions of any number of endpoints. Poll and Wait advance all of them.
class WEFT_API CompletionQueue {
 public:
  CompletionQueue();
  CompletionQueue(CompletionQueue&&) noexcept;
  CompletionQueue& operator=(CompletionQueue&&) noexcept;
  // The queue lasts until the endpoints that are bound to it have closed.
  ~CompletionQueue();

  // These work as Endpoint's methods of the same names do.
  size_t Poll(std::span<Completion> completions);
  size_t Wait(std::span<Completion> completions, Timeout timeout = kForever);
  Completion Wait(Timeout timeout = kForever);
  Result<int> Descriptor();
  bool ReadyToSleep();

  // Adds an entry of the program's own, or fails with kTryAgain if the queue is full.
  Status Post(Completion completion);
  // Ends the wait that is under way, or else the next. Any thread may call it.
  void Interrupt();

  // Fails with kBusy while an endpoint is bound to the queue.
  Status Close();

 private:
  friend class Domain;
  friend class Endpoint;
  explicit CompletionQueue(std::shared_ptr<internal::QueueState> state);

  std::shared_ptr<internal::QueueState> state_;
};

// Counts the operations that succeed, and those that fail, on any number of endpoints. Reading it
// and waiting for it advance all of them.
class WEFT_API CompletionCounter {
 public:
  CompletionCounter();
  CompletionCounter(CompletionCounter&&) noexcept;
  CompletionCounter& operator=(CompletionCounter&&) noexcept;
  // The counter lasts until all that is bound to it has closed.
  ~CompletionCounter();

  uint64_t Read();
  uint64_t ReadErrors();
  Status Add(uint64_t amount);
  Status AddErrors(uint64_t amount);
  Status Set(uint64_t value);
  Status SetErrors(uint64_t value);

  // Succeeds once the count is at least `threshold`. If the error count has changed since
  // ReadErrors or Wait last showed it, returns the latest failure. Otherwise it fails with
  // kTimedOut after `timeout`.
  Status Wait(uint64_t threshold, Timeout timeout = kForever);

  // These work as Endpoint's do. There is news when either count has changed since the last
  // ReadyToSleep.
  Result<int> Descriptor();
  bool ReadyToSleep();

  // Fails with kBusy while an endpoint or a registration is bound to the counter, or an operation
  // waits for it.
  Status Close();

 private:
  friend class Domain;
  friend class Endpoint;
  friend class Registration;
  explicit CompletionCounter(std::shared_ptr<internal::CounterState> state);

  std::shared_ptr<internal::CounterState> state_;
};

}  // namespace weft
