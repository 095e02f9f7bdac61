// Finds the records in the stream's bytes, and copies as few of those bytes as it can.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "dataplane/base/split_bytes.h"
#include "dataplane/transport/transport_resources.h"
#include "dataplane/transport/wire.h"

namespace weft {

// It holds the start of a record whose end has yet to come. All else is passed on where it lies.
class RecordReader {
 public:
  explicit RecordReader(TransportResources& resources) : resources_(resources) {}
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  ~RecordReader() { Release(); }

  // Takes the stream's next bytes, and calls `deliver(kind, record)` for each record that ends in
  // them. Only a message may be split. False if `deliver` returns false or a record is too long,
  // after which the stream is useless.
  template <typename Deliver>
  [[nodiscard]] bool Read(SplitBytes bytes, Deliver deliver) {
    while (!bytes.empty()) {
      if (bytes.front.empty()) bytes.NextPiece();
      if (prefix_held_ != 0 || !wire::Get(bytes.front, prefix_)) [[unlikely]] {
        if (prefix_held_ != sizeof prefix_ && !HoldPrefix(bytes.front)) continue;
      }
      if (size() > kMaxMessageSize) return false;
      if (held_ != 0 || !CanPassOn(bytes)) {
        if (!HoldFront(bytes)) continue;
        const bool sound = deliver(kind(), TakeHeld(bytes));
        Release();
        if (!sound) return false;
        continue;
      }
      prefix_held_ = 0;
      if (!deliver(kind(), bytes.TakeFirst(size()))) return false;
    }
    return true;
  }

 private:
  static_assert(kMaxMessageSize <= TransportResources::kBlockSize);

  wire::RecordKind kind() const {
    return static_cast<wire::RecordKind>(prefix_ >> wire::kRecordKindShift);
  }
  size_t size() const { return prefix_ & ((1U << wire::kRecordKindShift) - 1); }

  // Whether the record that starts at `bytes` can go to its handler as it lies.
  bool CanPassOn(const SplitBytes& bytes) const {
    return size() <= bytes.front.size() ||
           (kind() == wire::RecordKind::kMessage && size() <= bytes.size() &&
            bytes.front.size() >= kMinMessageFront);
  }

  // Returns whether the prefix is now whole.
  [[gnu::noinline]] bool HoldPrefix(ConstBytes& bytes) {
    const size_t count = std::min(bytes.size(), sizeof prefix_ - prefix_held_);
    std::memcpy(reinterpret_cast<std::byte*>(&prefix_) + prefix_held_, bytes.data(), count);
    bytes = bytes.subspan(count);
    prefix_held_ += count;
    return prefix_held_ == sizeof prefix_;
  }

  // Holds what the front of `bytes` has of the record. Returns whether TakeHeld can follow.
  [[gnu::noinline]] bool HoldFront(SplitBytes& bytes) {
    prefix_held_ = sizeof prefix_;
    if (bytes.front.empty()) return false;
    if (block_ == nullptr) block_ = resources_.TakeBlock();
    const size_t count = std::min(bytes.front.size(), size() - held_);
    std::memcpy(block_->data() + held_, bytes.front.data(), count);
    bytes.front = bytes.front.subspan(count);
    held_ += count;
    SplitBytes joined = bytes;
    joined.front = {block_->data(), held_};
    return CanPassOn(joined);
  }

  // The record is what is held, and then perhaps the first pieces of `bytes`.
  SplitBytes TakeHeld(SplitBytes& bytes) const {
    const ConstBytes held(block_->data(), held_);
    if (held_ == size()) return held;
    bytes.front = held;
    return bytes.TakeFirst(size());
  }

  [[gnu::noinline]] void Release() {
    if (block_ != nullptr) resources_.ReturnBlock(std::move(block_));
    prefix_held_ = 0;
    held_ = 0;
  }

  TransportResources& resources_;
  wire::RecordPrefix prefix_ = 0;
  size_t prefix_held_ = 0;  // Of the bytes of `prefix_`. It is 0 between records.
  size_t held_ = 0;         // Of the record's own bytes, in `block_`.
  std::unique_ptr<TransportResources::Block> block_;
};

}  // namespace weft
