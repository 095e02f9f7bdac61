#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "dataplane/base/bytes.h"

namespace weft {

// What the connections of one link share: buffers, which an idle connection holds none of, and the
// link's room for arriving bulk. It must outlive them.
class TransportResources {
 public:
  static constexpr size_t kBlockSize = 64 * kKiB;
  using Block = std::array<std::byte, kBlockSize>;
  // A batch may take four full bursts of this, which spreads the cost of a pass and still stays in
  // the core's own cache. The rest is for the lone datagrams that may follow them.
  static constexpr size_t kSendBufferSize = 6 * 64 * kKiB;

  // `receive_capacity` is that of the link.
  explicit TransportResources(size_t receive_capacity) : receive_capacity_(receive_capacity) {}

  std::unique_ptr<Block> TakeBlock() {
    ++blocks_in_use_;
    if (spare_blocks_.empty()) return std::make_unique_for_overwrite<Block>();
    std::unique_ptr<Block> block = std::move(spare_blocks_.back());
    spare_blocks_.pop_back();
    return block;
  }
  void ReturnBlock(std::unique_ptr<Block> block) {
    --blocks_in_use_;
    if (spare_blocks_.size() < kMaxSpareBlocks) spare_blocks_.push_back(std::move(block));
  }
  size_t blocks_in_use() const { return blocks_in_use_; }

  // Where a connection lays out its bursts, for the length of one call.
  MutableBytes send_buffer() { return send_buffer_->bytes; }

  // Connections with pulls in progress get equal shares, so a silent peer holds up no other.
  void AddPuller() { ++pullers_; }
  void RemovePuller() { --pullers_; }
  size_t pullers() const { return pullers_; }
  size_t share_of_capacity() const { return receive_capacity_ / (pullers_ == 0 ? 1 : pullers_); }

 private:
  static constexpr size_t kMaxSpareBlocks = 128;

  struct alignas(kCacheLine) SendBuffer {
    std::byte bytes[kSendBufferSize];
  };

  std::unique_ptr<SendBuffer> send_buffer_ = std::make_unique_for_overwrite<SendBuffer>();
  std::vector<std::unique_ptr<Block>> spare_blocks_;
  size_t blocks_in_use_ = 0;
  size_t receive_capacity_;
  size_t pullers_ = 0;
};

}  // namespace weft
