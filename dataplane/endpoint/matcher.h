// Pairs receives with messages, oldest first on both sides. Exact tags are hashed, so their cost
// does not grow with the queues; receives with an ignore mask are searched in order.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "dataplane/base/list.h"
#include "dataplane/endpoint/op.h"
#include "dataplane/endpoint/records.h"

namespace weft {

// A message that came before its receive. Its Envelope, or else its bytes, follow it in memory.
struct Unexpected {
  ListLinks<Unexpected> by_tag;
  ListLinks<Unexpected> by_arrival;
  uint64_t tag = 0;
  Peer peer;
  uint32_t stored_bytes = 0;
  Transport transport = Transport::kNone;
  bool is_envelope = false;

  std::byte* stored() { return reinterpret_cast<std::byte*>(this + 1); }
};

// Lists by tag. Items with one tag stay in the order added.
template <typename T, ListLinks<T> T::*kLinks>
class TagTable {
 public:
  using Bucket = List<T, kLinks>;

  Bucket& BucketOf(uint64_t tag) { return buckets_[tag * 0x9e3779b97f4a7c15 >> shift_]; }

  void Add(T& item) {
    if (++size_ > capacity_) [[unlikely]] {
      Grow();
    }
    BucketOf(item.tag).PushBack(item);
  }
  void Remove(T& item) {
    --size_;
    BucketOf(item.tag).Remove(item);
  }

 private:
  static constexpr size_t kFirstCapacity = 16;

  [[gnu::noinline]] void Grow() {
    capacity_ *= 2;
    --shift_;
    for (Bucket& old : std::exchange(buckets_, std::vector<Bucket>(capacity_))) {
      while (T* item = old.first()) {
        old.Remove(*item);
        BucketOf(item->tag).PushBack(*item);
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
    receive.order = 0;
    fresh_.PushBack(receive);
  }
  void RemoveReceive(Op& receive) {
    if (receive.order == 0) return fresh_.Remove(receive);
    --indexed_;
    receive.ignore == 0 ? exact_.Remove(receive) : masked_.Remove(receive);
  }

  // Removes and returns the oldest receive that takes this message, or null.
  [[gnu::always_inline]] Op* TakeReceive(Peer from, uint64_t tag) {
    Op* first = fresh_.first();
    if (indexed_ != 0 || first == nullptr || !Takes(*first, from, tag)) return Search(from, tag);
    fresh_.Remove(*first);
    return first;
  }

  void AddMessage(Unexpected& message) {
    messages_.Add(message);
    arrivals_.PushBack(message);
  }

  // Removes and returns the oldest message that `receive` takes, or null.
  Unexpected* TakeMessage(const Op& receive) {
    return arrivals_.empty() ? nullptr : Search(receive);
  }

 private:
  [[gnu::noinline]] Op* Search(Peer from, uint64_t tag) {
    while (Op* receive = fresh_.first()) {
      fresh_.Remove(*receive);
      receive->order = ++last_order_;
      ++indexed_;
      receive->ignore == 0 ? exact_.Add(*receive) : masked_.PushBack(*receive);
    }
    Op* oldest = exact_.BucketOf(tag).first();
    while (oldest != nullptr && !Takes(*oldest, from, tag)) oldest = OpList::Next(*oldest);
    for (Op* op = masked_.first(); op != nullptr; op = OpList::Next(*op)) {
      if (oldest != nullptr && op->order > oldest->order) break;
      if (Takes(*op, from, tag)) oldest = op;
    }
    if (oldest != nullptr) RemoveReceive(*oldest);
    return oldest;
  }

  [[gnu::noinline]] Unexpected* Search(const Op& receive) {
    Unexpected* message = receive.ignore == 0 ? FirstFor(receive, messages_.BucketOf(receive.tag))
                                              : FirstFor(receive, arrivals_);
    if (message != nullptr) {
      messages_.Remove(*message);
      arrivals_.Remove(*message);
    }
    return message;
  }

  static bool Takes(const Op& receive, Peer from, uint64_t tag) {
    return ((receive.tag ^ tag) & ~receive.ignore) == 0 &&
           (receive.peer == kAnyPeer || receive.peer == from);
  }

  template <typename Messages>
  static Unexpected* FirstFor(const Op& receive, const Messages& messages) {
    Unexpected* message = messages.first();
    while (message != nullptr && !Takes(receive, message->peer, message->tag)) {
      message = Messages::Next(*message);
    }
    return message;
  }

  // Most messages meet the oldest receive, so receives are indexed only once one does not.
  OpList fresh_;
  size_t indexed_ = 0;
  TagTable<Op, &Op::links> exact_;
  OpList masked_;
  uint64_t last_order_ = 0;
  TagTable<Unexpected, &Unexpected::by_tag> messages_;
  List<Unexpected, &Unexpected::by_arrival> arrivals_;
};

}  // namespace weft
