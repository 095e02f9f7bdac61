#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/transport/transport_resources.h"

namespace weft {

// A sliding window of a byte stream, which borrows blocks only for the parts that hold something.
// Its owner bounds how wide it gets.
class StreamBuffer {
 public:
  static constexpr size_t kBlockSize = TransportResources::kBlockSize;

  explicit StreamBuffer(TransportResources& resources) : resources_(resources) {}
  StreamBuffer(const StreamBuffer&) = delete;
  StreamBuffer& operator=(const StreamBuffer&) = delete;
  ~StreamBuffer() {
    for (uint64_t block = 0; block <= mask_; ++block) Return(block);
  }

  // From `offset` to the end of its block.
  MutableBytes Space(uint64_t offset) {
    if (offset / kBlockSize - first_block_ > mask_) [[unlikely]] {
      Widen(offset / kBlockSize);
    }
    auto& block = blocks_[offset / kBlockSize & mask_];
    if (block == nullptr) [[unlikely]] {
      Borrow(block);
    }
    return MutableBytes(*block).subspan(offset % kBlockSize);
  }

  void Write(uint64_t offset, ConstBytes bytes) {
    while (!bytes.empty()) {
      const MutableBytes space = Space(offset);
      const size_t size = std::min(space.size(), bytes.size());
      std::memcpy(space.data(), bytes.data(), size);
      bytes = bytes.subspan(size);
      offset += size;
    }
  }

  // As many of `size` written bytes at `offset` as lie in one block.
  ConstBytes Peek(uint64_t offset, size_t size) const {
    const size_t within = offset % kBlockSize;
    return {blocks_[offset / kBlockSize & mask_]->data() + within,
            std::min(size, kBlockSize - within)};
  }

  // Copies `size` written bytes at `offset` to `out`, and returns their end there.
  std::byte* CopyOut(uint64_t offset, size_t size, std::byte* out) const {
    for (const uint64_t end = offset + size; offset != end;) {
      const ConstBytes piece = Peek(offset, end - offset);
      std::memcpy(out, piece.data(), piece.size());
      out += piece.size();
      offset += piece.size();
    }
    return out;
  }

  // Moves a window that holds nothing on to `begin`, however far that is.
  void Restart(uint64_t begin) { first_block_ = begin / kBlockSize; }

  // Forgets all before `begin`. Nothing has been written at `end` or after.
  void Keep(uint64_t begin, uint64_t end) {
    for (; first_block_ < begin / kBlockSize; ++first_block_) Return(first_block_);
    if (begin == end) Return(first_block_);
  }

 private:
  using Blocks = std::vector<std::unique_ptr<TransportResources::Block>>;

  [[gnu::cold, gnu::noinline]] void Widen(uint64_t last_block) {
    Blocks wider(std::bit_ceil(last_block - first_block_ + 1));
    for (uint64_t number = first_block_; number <= first_block_ + mask_; ++number) {
      wider[number & (wider.size() - 1)] = std::move(blocks_[number & mask_]);
    }
    blocks_ = std::move(wider);
    mask_ = blocks_.size() - 1;
  }

  [[gnu::noinline]] void Borrow(Blocks::value_type& block) { block = resources_.TakeBlock(); }

  [[gnu::noinline]] void Return(uint64_t number) {
    auto& block = blocks_[number & mask_];
    if (block != nullptr) resources_.ReturnBlock(std::move(block));
  }

  TransportResources& resources_;
  uint64_t first_block_ = 0;
  Blocks blocks_ = Blocks(64);  // A ring, whose size is a power of two.
  uint64_t mask_ = blocks_.size() - 1;
};

}  // namespace weft
