// The memory that an operation reads or fills. None of these types owns it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

namespace weft {

// Evenly spaced pieces of some memory, which count as one in their order: piece i has `size` bytes,
// and begins at `start + i * step`. Neither `size` nor `count` may be 0, and pieces that are
// written to may not overlap. It costs the same to describe whatever its count, which has no limit.
struct Stride {
  uint64_t start = 0;
  uint64_t size = 0;
  uint64_t step = 0;
  uint64_t count = 0;
};

template <typename Void>
class BasicBuffer;
template <typename Void>
struct BasicStridedBuffer;

namespace internal {

template <typename Range>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

template <typename T>
concept IsBuffer = std::is_same_v<std::remove_const_t<T>, BasicBuffer<void>> ||
    std::is_same_v<std::remove_const_t<T>, BasicBuffer<const void>> ||
    std::is_same_v<std::remove_const_t<T>, BasicStridedBuffer<void>> ||
    std::is_same_v<std::remove_const_t<T>, BasicStridedBuffer<const void>>;

template <typename Range, typename Void>
concept PlainRange =
    std::is_trivially_copyable_v<ElementOf<Range>> && std::is_convertible_v < ElementOf<Range>
*, Void* > &&!IsBuffer<ElementOf<Range>>;

template <typename Range, typename Void>
concept BufferRange = std::is_same_v<std::remove_const_t<ElementOf<Range>>, BasicBuffer<Void>>;

template <typename Range, typename Void>
concept StridedRange =
    std::is_same_v<std::remove_const_t<ElementOf<Range>>, BasicStridedBuffer<Void>>;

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

// A stride within `memory`, such as some columns of a matrix.
template <typename Void>
struct BasicStridedBuffer {
  BasicBuffer<Void> memory;
  Stride stride;
};
using StridedBuffer = BasicStridedBuffer<void>;
using ConstStridedBuffer = BasicStridedBuffer<const void>;

// Takes whatever makes one buffer, a strided buffer, or a contiguous container of either kind,
// whose bytes count as one in their order. It refers to a container or a strided buffer, but a call
// copies those, so only the memory that they name must last.
template <typename Void>
class BasicBuffers {
 public:
  BasicBuffers() = default;
  BasicBuffers(Void* data, size_t size) : single_(data, size) {}
  template <internal::PlainRange<Void> Range>
  BasicBuffers(Range&& range) : single_(range) {}
  template <internal::BufferRange<Void> Range>
  BasicBuffers(Range&& list) : list_(std::data(list)), count_(std::size(list)) {}
  // This is a template so that no braced list that makes another kind of buffer could mean it too.
  template <std::same_as<BasicStridedBuffer<Void>> Strided>
  BasicBuffers(const Strided& strided) : BasicBuffers(std::span(&strided, 1)) {}
  template <internal::StridedRange<Void> Range>
  BasicBuffers(Range&& list)
      : single_(nullptr, std::size(list)), list_(std::data(list)), count_(std::size(list)) {}

  bool is_list() const { return count_ != 0; }
  // Its data is null if this is a list.
  BasicBuffer<Void> single() const { return single_; }
  // One of these two is empty.
  std::span<const BasicBuffer<Void>> pieces() const {
    if (!is_list()) return {&single_, 1};
    if (is_strided()) return {};
    return {static_cast<const BasicBuffer<Void>*>(list_), count_};
  }
  std::span<const BasicStridedBuffer<Void>> strides() const {
    if (!is_strided()) return {};
    return {static_cast<const BasicStridedBuffer<Void>*>(list_), count_};
  }

 private:
  // A list has no use for `single_`, so its size tells the two kinds apart. A field for that would
  // cost every call a store, and change the layout that built programs know.
  bool is_strided() const { return is_list() && single_.size() != 0; }

  BasicBuffer<Void> single_;
  const void* list_ = nullptr;
  size_t count_ = 0;
};
using Buffers = BasicBuffers<void>;
using ConstBuffers = BasicBuffers<const void>;

// NOLINTEND(google-explicit-constructor,bugprone-forwarding-reference-overload)

// One call takes at most this many buffers, and as many remote ranges. A stride counts as one.
inline constexpr size_t kMaxPieces = 65536;

}  // namespace weft
