// The arguments of an endpoint's operations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "weft/atomic.h"
#include "weft/buffer.h"
#include "weft/completion.h"
#include "weft/region.h"
#include "weft/types.h"

namespace weft {

inline constexpr size_t kMaxInjectBytes = 8192;
// Up to this size, operations on one peer's registrations take effect in the order posted.
inline constexpr size_t kMaxOrderedBytes = 4096;

// The least that must be true when an operation completes.
enum class CompletionLevel : uint8_t {
  kInject = 0,    // Its buffer is free again. A message arrives even if this program dies.
  kTransmit = 1,  // It is at the peer, and arrives even if this program or node dies.
  kDelivery = 2,  // It is in the peer's buffer. For a message, a receive has taken it.
};

// Whether a success makes an entry in the queue. Failures always do, and counters count all.
enum class Report : uint8_t {
  // A success is reported unless it is an inject, or the queue was bound as selective.
  kDefault = 0,
  kAlways = 1,
  kNever = 2,
};

// Holds an operation back until a counter's successes and errors together reach a threshold.
// Operations start in the order of their thresholds, and read their buffers only then.
struct Trigger {
  const CompletionCounter* counter = nullptr;
  uint64_t threshold = 0;
};

struct SendOptions {
  // Tagged messages match only tagged receives, and untagged ones only untagged receives.
  std::optional<uint64_t> tag;
  uint64_t context = 0;
  // This appears in the receiver's completion.
  std::optional<uint64_t> data;
  // The buffer, of kMaxInjectBytes at most, is free when the call returns. Unless it is to be
  // reported, triggered or fenced, the send is complete by then, or else refused with kTryAgain.
  bool inject = false;
  // This and later operations to the peer wait until earlier ones have completed.
  bool fence = false;
  CompletionLevel level = CompletionLevel::kInject;
  Report report = Report::kDefault;
  Trigger trigger;
};

// A message that Peek has set aside for one Receive or Discard.
enum class Claim : uint64_t { kNone = 0 };

struct ReceiveOptions {
  std::optional<uint64_t> tag;
  // Bits of the tag that need not match.
  uint64_t ignore = 0;
  Peer from = kAnyPeer;
  uint64_t context = 0;
  // Takes this message, whatever `tag`, `ignore` and `from` say.
  Claim claim = Claim::kNone;
  // Any value but 0 makes a multi-receive. The buffer takes messages one after another, each with a
  // completion, until fewer than this many bytes are free.
  size_t min_free = 0;
  Report report = Report::kDefault;
  Trigger trigger;
};

struct PeekOptions {
  enum class Then : uint8_t { kLeave, kClaim, kDiscard };

  std::optional<uint64_t> tag;
  uint64_t ignore = 0;
  Peer from = kAnyPeer;
  Then then = Then::kLeave;
};

// A message that waits for a receive.
struct MessageInfo {
  size_t size = 0;
  uint64_t tag = 0;
  std::optional<uint64_t> data;
  Peer peer;
  uint64_t user_id = kNoUserId;
  Claim claim = Claim::kNone;
};

// The memory that a read, a write or an atomic reaches: one range as long as the local buffers, or
// a list of ranges or a stride with as many bytes. It refers to its arguments, so make it in the
// call.
class Target {
 public:
  Target(const Region& region, uint64_t offset) : region_(&region), first_{.address = offset} {}
  Target(const Region& region, std::span<const RemoteRange> ranges)
      : region_(&region), ranges_(ranges), shape_(Shape::kList) {}
  Target(const Region& region, const Stride& stride) : Target(kAnyPeer, 0, stride) {
    region_ = &region;
  }
  // Names a registration of the peer's domain, or a grant of the peer's.
  Target(Peer peer, uint64_t key, uint64_t address)
      : peer_(peer), first_{.address = address, .key = key} {}
  // The ranges' keys must all be registrations, or all be grants.
  Target(Peer peer, std::span<const RemoteRange> ranges)
      : peer_(peer), ranges_(ranges), shape_(Shape::kList) {}
  // The stride's `start` is an address, as in a RemoteRange.
  Target(Peer peer, uint64_t key, const Stride& stride)
      : peer_(peer),
        first_{.address = stride.start, .size = stride.size, .key = key},
        repeat_{stride.step, stride.count},
        shape_(Shape::kStride) {}

 private:
  friend class Endpoint;

  enum class Shape : uint8_t { kRange = 0, kList = 1, kStride = 2 };
  struct Repeat {
    uint64_t step;
    uint64_t count;
  };

  const Region* region_ = nullptr;
  Peer peer_;
  RemoteRange first_;
  union {
    std::span<const RemoteRange> ranges_{};
    Repeat repeat_;  // How a stride goes on from `first_`.
  };
  Shape shape_ = Shape::kRange;
};

// Reads, writes and atomics take these options. They complete once they have taken effect at the
// target.
struct RmaOptions {
  uint64_t context = 0;
  // An operation with data makes one entry in the peer's queue: a write or an atomic once every
  // byte is visible there, and a read once every byte has been read, so that the peer may change
  // them.
  std::optional<uint64_t> data;
  // A Region has no endpoint of its own, so this names the peer that counts the access and gets
  // `data`.
  Peer notify = kAnyPeer;
  // This works as in SendOptions, but not for reads. An atomic's result still needs its buffer.
  bool inject = false;
  bool fence = false;
  // For a Region or a grant, this says how far the notification must have come.
  CompletionLevel level = CompletionLevel::kInject;
  Report report = Report::kDefault;
  Trigger trigger;
};

// The arrays have one length. Each element is atomic by itself, and must be aligned at the target.
struct AtomicRequest {
  AtomicOp op = AtomicOp::kSum;
  DataType type = DataType::kUint64;
  ConstBuffers operand;
  ConstBuffers compare;  // This is needed if Compares(op).
  Buffers result;        // This gets the values from before. Without it the atomic is a plain one.
};

struct CancelOptions {
  // An operation that has begun goes on, and the call fails with kBusy. So a cancel that succeeds
  // has had no effect on any peer.
  bool spare_begun = false;
  // A receive that has matched a message is spared once, with kBusy, and so are the messages under
  // way to a multi-receive. It suits callers that, like MPI_Cancel, must never lose a message.
  bool spare_matched = false;
};

struct GrantOptions {
  // These give the range of the region. The grant's holder counts offsets from the range's start.
  uint64_t offset = 0;
  std::optional<uint64_t> size;  // The default is the rest of the region.
  Access access = Access::kRead;
  Timeout lifetime = kForever;
};

}  // namespace weft
