// The small values that Weft's calls take and return.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>

#include "weft/status.h"

namespace weft {

using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout kForever = Timeout::max();

// What carries the bytes to a peer or a region. The numbers are stable.
enum class Transport : uint8_t { kShm = 0, kUdp = 1, kEfa = 2, kVerbs = 3, kNone = 255 };

constexpr std::string_view TransportName(Transport transport) {
  constexpr std::string_view kNames[] = {"shm", "udp", "efa", "verbs"};
  const auto index = static_cast<size_t>(transport);
  return index < std::size(kNames) ? kNames[index] : "none";
}

// The numbers are stable.
enum class Operation : uint8_t { kSend = 0, kReceive = 1, kRead = 2, kWrite = 3, kNone = 255 };

constexpr std::string_view OperationName(Operation operation) {
  constexpr std::string_view kNames[] = {"send", "receive", "read", "write"};
  const auto index = static_cast<size_t>(operation);
  return index < std::size(kNames) ? kNames[index] : "none";
}

// What others may do with a region. The numbers are stable.
enum class Access : uint8_t { kNone = 0, kRead = 1, kReadWrite = 3 };

// What an endpoint may do, as a set of bits. The numbers are stable.
enum class Capabilities : uint32_t {
  kNone = 0,
  kMessages = 1,  // Untagged sends and receives.
  kTagged = 2,    // Tagged sends and receives.
  kRma = 4,       // Reads and writes.
  kAll = 0xffffffff,
};

constexpr Capabilities operator|(Capabilities a, Capabilities b) {
  return static_cast<Capabilities>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}
constexpr bool Includes(Capabilities set, Capabilities wanted) {
  return (static_cast<uint32_t>(wanted) & ~static_cast<uint32_t>(set)) == 0;
}

// Where one opening of an endpoint can be reached, from any node of its fabric. Plain bytes, to
// be passed around as they are. It outlasts restarts of gateways, but not of its own program.
struct Address {
  static constexpr size_t kSize = 48;
  std::array<std::byte, kSize> bytes{};

  bool operator==(const Address&) const = default;
};

// Another endpoint, as one Endpoint knows it. Meaningless to any other Endpoint.
struct Peer {
  uint32_t index = 0;
  uint32_t generation = 0;

  bool operator==(const Peer&) const = default;
};
inline constexpr Peer kAnyPeer{};

namespace internal {
template <typename Range>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;
}  // namespace internal

// Memory that an operation reads or fills: a pointer and a size in bytes, or any contiguous
// container of plain values. It owns nothing.
template <typename Void>
class BasicBuffer {
 public:
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;

  BasicBuffer() = default;
  BasicBuffer(Void* data, size_t size) : data_(static_cast<Byte*>(data)), size_(size) {}

  template <typename Range, typename Element = internal::ElementOf<Range>>
  requires(std::is_trivially_copyable_v<Element>&& std::is_convertible_v<Element*, Void*>)
      // NOLINTNEXTLINE(google-explicit-constructor,bugprone-forwarding-reference-overload)
      BasicBuffer(Range&& range)
      : BasicBuffer(std::data(range), std::size(range) * sizeof(Element)) {}

  Byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Byte* data_ = nullptr;
  size_t size_ = 0;
};
using Buffer = BasicBuffer<void>;
using ConstBuffer = BasicBuffer<const void>;

// The end of one operation.
struct Completion {
  Status status;            // On failure, names the peer or region and the cause.
  uint64_t context = 0;     // What the operation's options carried.
  size_t size = 0;          // Bytes moved.
  size_t message_size = 0;  // The whole message's length; more than `size` if it was truncated.
  uint64_t tag = 0;         // The message's tag, or 0 if it had none.
  Peer peer;                // The other end of a send or a receive.
  Operation operation = Operation::kNone;
};

}  // namespace weft
