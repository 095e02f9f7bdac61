#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "dataplane/base/bytes.h"
#include "dataplane/transport/transport_resources.h"

namespace weft {

// A sliding window of a byte stream, which borrows blocks only for the parts that hold something.
class StreamBuffer {
 public:
  static constexpr size_t kBlockSize = TransportResources::kBlockSize;
  static constexpr size_t kBlocks = 64;
  // The most that may lie between the first byte kept and the last.
  static constexpr size_t kCapacity = (kBlocks - 1) * kBlockSize;

  explicit StreamBuffer(TransportResources& resources) : resources_(resources) {}
  StreamBuffer(const StreamBuffer&) = delete;
  StreamBuffer& operator=(const StreamBuffer&) = delete;
  ~StreamBuffer() {
    for (uint64_t block = 0; block < kBlocks; ++block) Return(block);
  }

  // From `offset` to the end of its block.
  MutableBytes Space(uint64_t offset) {
    auto& block = blocks_[offset / kBlockSize % kBlocks];
    if (block == nullptr) [[unlikely]] {
      block = resources_.TakeBlock();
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
    return {blocks_[offset / kBlockSize % kBlocks]->data() + within,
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
  void Return(uint64_t number) {
    auto& block = blocks_[number % kBlocks];
    if (block != nullptr) resources_.ReturnBlock(std::move(block));
  }

  TransportResources& resources_;
  uint64_t first_block_ = 0;
  std::array<std::unique_ptr<TransportResources::Block>, kBlocks> blocks_;
};

}  // namespace weft
