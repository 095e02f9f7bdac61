// The memory that an operation reads or fills. None of these types owns it.
#pragma once

#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

namespace weft {

template <typename Void>
class BasicBuffer;

namespace internal {

template <typename Range>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

template <typename T>
concept IsBuffer = std::is_same_v<std::remove_const_t<T>, BasicBuffer<void>> ||
    std::is_same_v<std::remove_const_t<T>, BasicBuffer<const void>>;

template <typename Range, typename Void>
concept PlainRange =
    std::is_trivially_copyable_v<ElementOf<Range>> && std::is_convertible_v < ElementOf<Range>
*, Void* > &&!IsBuffer<ElementOf<Range>>;

template <typename Range, typename Void>
concept BufferRange = std::is_same_v<std::remove_const_t<ElementOf<Range>>, BasicBuffer<Void>>;

}  // namespace internal

// NOLINTBEGIN(google-explicit-constructor,bugprone-forwarding-reference-overload)

// A pointer and a size in bytes, or any contiguous container of plain values.
template <typename Void>
class BasicBuffer {
 public:
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;

  BasicBuffer() = default;
  BasicBuffer(Void* data, size_t size) : data_(static_cast<Byte*>(data)), size_(size) {}
  template <internal::PlainRange<Void> Range>
  BasicBuffer(Range&& range)
      : BasicBuffer(std::data(range), std::size(range) * sizeof(internal::ElementOf<Range>)) {}

  Byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Byte* data_ = nullptr;
  size_t size_ = 0;
};
using Buffer = BasicBuffer<void>;
using ConstBuffer = BasicBuffer<const void>;

// Takes whatever makes one buffer, or a contiguous container of buffers that count as one in their
// order. A call copies the list, so only the memory that it names must last.
template <typename Void>
class BasicBuffers {
 public:
  BasicBuffers() = default;
  BasicBuffers(Void* data, size_t size) : single_(data, size) {}
  template <internal::PlainRange<Void> Range>
  BasicBuffers(Range&& range) : single_(range) {}
  template <internal::BufferRange<Void> Range>
  BasicBuffers(Range&& list) : list_(std::data(list), std::size(list)) {}

  bool is_list() const { return !list_.empty(); }
  // The result is empty if this is a list.
  BasicBuffer<Void> single() const { return single_; }
  std::span<const BasicBuffer<Void>> pieces() const {
    return is_list() ? list_ : std::span(&single_, 1);
  }

 private:
  BasicBuffer<Void> single_;
  std::span<const BasicBuffer<Void>> list_;
};
using Buffers = BasicBuffers<void>;
using ConstBuffers = BasicBuffers<const void>;

// NOLINTEND(google-explicit-constructor,bugprone-forwarding-reference-overload)

// One call takes at most this many buffers, and as many remote ranges.
inline constexpr size_t kMaxPieces = 65536;

}  // namespace weft
