#pragma once

#include <cstdint>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/split_bytes.h"

namespace weft {

// A queue of tagged byte strings in one buffer. Its owner bounds it.
class RecordQueue {
 public:
  struct Record {
    uint64_t tag = 0;
    ConstBytes bytes;  // Valid until the queue changes.
  };

  // What a record of `size` bytes adds to size_bytes.
  static size_t Footprint(size_t size) { return sizeof(Prefix) + size; }

  bool empty() const { return bytes_.empty(); }
  size_t size_bytes() const { return bytes_.size() - front_; }

  void Push(uint64_t tag, ConstBytes head, ConstBytes body) { PushParts(tag, head, {&body, 1}); }
  void PushParts(uint64_t tag, ConstBytes head, ByteParts body) {
    const Prefix prefix{.tag = tag, .size = head.size() + SizeOf(body)};
    const auto append = [&](ConstBytes part) {
      bytes_.insert(bytes_.end(), part.begin(), part.end());
    };
    append(AsBytes(prefix));
    append(head);
    for (const ConstBytes part : body) append(part);
  }

  Record Front() const {
    Prefix prefix;
    std::memcpy(&prefix, bytes_.data() + front_, sizeof prefix);
    return {prefix.tag, ConstBytes(bytes_).subspan(front_ + sizeof prefix, prefix.size)};
  }

  void Pop() {
    front_ += sizeof(Prefix) + Front().bytes.size();
    if (front_ == bytes_.size()) {
      Clear();
    } else if (front_ > kKeptBytes && front_ > size_bytes()) {
      bytes_.erase(bytes_.begin(), bytes_.begin() + static_cast<ptrdiff_t>(front_));
      front_ = 0;
    }
  }

  void Clear() {
    front_ = 0;
    bytes_.clear();
    if (bytes_.capacity() > kKeptBytes) bytes_.shrink_to_fit();
  }

 private:
  // A queue keeps this much room, so that light use allocates nothing and a burst is given back.
  static constexpr size_t kKeptBytes = 64 * kKiB;

  struct Prefix {
    uint64_t tag = 0;
    uint64_t size = 0;
  };

  std::vector<std::byte> bytes_;
  size_t front_ = 0;
};

}  // namespace weft
