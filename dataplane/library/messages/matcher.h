// Pairs receives with messages, oldest first on both sides. Posted receives are hashed, in a table
// for each of the first few ignore masks, so their cost does not grow with the queue. Messages are
// hashed by their whole tag, and a receive with a mask searches them in order.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "dataplane/base/list.h"
#include "dataplane/formats/channel_records.h"
#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/op.h"

namespace weft {

// All of a message but its bytes.
struct Arrival {
  uint64_t tag = 0;
  uint64_t data = 0;
  uint64_t send_id = 0;
  Peer peer;
  uint8_t flags = 0;  // MessageFlags.
  Transport transport = Transport::kNone;

  bool Has(uint8_t flag) const { return (flags & flag) != 0; }
};

// A message that came before its receive. Its Envelope, or else its bytes, follow it in memory.
struct Unexpected {
  ListLinks<Unexpected> by_tag;
  ListLinks<Unexpected> by_arrival;
  Arrival arrival;
  uint32_t stored_bytes = 0;
  bool is_envelope = false;
  bool peeked = false;

  std::byte* stored() { return reinterpret_cast<std::byte*>(this + 1); }
};

inline uint64_t HashedTag(const Op& receive) { return receive.tag & ~receive.ignore; }
inline uint64_t HashedTag(const Unexpected& message) { return message.arrival.tag; }

// A hash table of lists. Items with one tag stay in the order added.
template <typename T, ListLinks<T> T::*kLinks>
class TagTable {
 public:
  using Bucket = List<T, kLinks>;

  // Programs often number their tags, so neighbouring tags get neighbouring buckets: in a long
  // queue, that spares each of them a cache miss.
  Bucket& BucketOf(uint64_t tag) {
    const uint64_t start = tag / kNeighbours * 0x9e3779b97f4a7c15 >> shift_;
    return buckets_[(start + tag % kNeighbours) & (capacity_ - 1)];
  }

  bool empty() const { return size_ == 0; }

  void Add(T& item) {
    if (++size_ > capacity_) [[unlikely]] {
      Grow();
    }
    BucketOf(HashedTag(item)).PushBack(item);
  }
  void Remove(T& item) {
    --size_;
    BucketOf(HashedTag(item)).Remove(item);
  }

 private:
  static constexpr size_t kFirstCapacity = 16;
  static constexpr uint64_t kNeighbours = 256;

  [[gnu::noinline]] void Grow() {
    capacity_ *= 2;
    --shift_;
    for (Bucket& old : std::exchange(buckets_, std::vector<Bucket>(capacity_))) {
      while (T* item = old.first()) {
        old.Remove(*item);
        BucketOf(HashedTag(*item)).PushBack(*item);
      }
    }
  }

  std::vector<Bucket> buckets_{kFirstCapacity};
  size_t capacity_ = kFirstCapacity;
  size_t size_ = 0;
  int shift_ = 64 - std::countr_zero(kFirstCapacity);
};

class Matcher {
 public:
  bool has_receives() const { return !fresh_.empty() || indexed_ != 0; }

  void AddReceive(Op& receive) {
    receive.match_order = 0;
    receive.AwaitMessage();
    fresh_.PushBack(receive);
  }
  void RemoveReceive(Op& receive);
  // In a long queue, indexing a receive is cheapest while it is still in the cache.
  [[gnu::noinline]] void IndexAll();

  // Returns the oldest receive that takes this message, or null. It removes any but a
  // multi-receive.
  Op* TakeReceive(Peer from, uint64_t tag) {
    Op* first = FirstReceiveFor(from, tag);
    if (first == nullptr) return Search(from, tag);
    if (!first->multi) fresh_.Remove(*first);
    return first;
  }
  // Returns the oldest receive if it takes this message and no index is in use, or else null.
  Op* FirstReceiveFor(Peer from, uint64_t tag) const {
    Op* first = fresh_.first();
    return indexed_ == 0 && first != nullptr && Takes(*first, from, tag) ? first : nullptr;
  }
  // Removes what that returned, and says whether any receive is left.
  bool RemoveFirstReceive() {
    fresh_.PopFront();
    return !fresh_.empty();
  }

  // All receives, oldest first, or null if some are indexed.
  OpList* unindexed_receives() { return indexed_ == 0 ? &fresh_ : nullptr; }
  static bool Takes(const Op& receive, Peer from, uint64_t tag) {
    const auto wanted = std::bit_cast<uint64_t>(receive.peer);
    return ((receive.tag ^ tag) & ~receive.ignore) == 0 &&
           (wanted == 0 || wanted == std::bit_cast<uint64_t>(from));
  }

  void AddMessage(Unexpected& message) {
    messages_.Add(message);
    arrivals_.PushBack(message);
  }
  void RemoveMessage(Unexpected& message) {
    messages_.Remove(message);
    arrivals_.Remove(message);
  }
  // The oldest message that `receive` takes, or null.
  Unexpected* FindMessage(const Op& receive) {
    return arrivals_.empty() ? nullptr : Search(receive);
  }
  // The envelope of that send, or null.
  Unexpected* FindEnvelope(Peer from, uint64_t send_id, uint64_t tag);

 private:
  static constexpr size_t kMaskTables = 4;

  struct MaskTable {
    uint64_t ignore = 0;
    TagTable<Op, &Op::links> receives;
  };

  [[gnu::noinline]] Op* Search(Peer from, uint64_t tag);
  [[gnu::noinline]] Unexpected* Search(const Op& receive);
  void Index(Op& receive);

  // Most messages meet the oldest receive, so receives are indexed only once one does not.
  OpList fresh_;
  size_t indexed_ = 0;
  std::vector<MaskTable> tables_;
  OpList others_;  // Those whose mask found no table.
  uint64_t last_order_ = 0;
  TagTable<Unexpected, &Unexpected::by_tag> messages_;
  List<Unexpected, &Unexpected::by_arrival> arrivals_;
};

// Tagged and untagged messages never match each other's receives.
class Matchers final : public PostedReceives {
 public:
  Matcher& operator[](bool tagged) { return tagged ? tagged_ : untagged_; }
  bool has_receives() const { return untagged_.has_receives() || tagged_.has_receives(); }
  void Remove(Op& receive) override { (*this)[receive.tagged].RemoveReceive(receive); }

 private:
  Matcher untagged_;
  Matcher tagged_;
};

}  // namespace weft
