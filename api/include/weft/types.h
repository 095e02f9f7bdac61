// The small values that Weft's calls take and return.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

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
enum class Operation : uint8_t {
  kSend = 0,
  kReceive = 1,
  kRead = 2,
  kWrite = 3,
  kAtomic = 4,
  kFetchAtomic = 5,  // This is any atomic that has a result.
  // These are a read, a write and the two kinds of atomic as their target sees them.
  kRemoteRead = 6,
  kRemoteWrite = 7,
  kRemoteAtomic = 8,
  kRemoteFetchAtomic = 9,
  kNone = 255,
};
inline constexpr size_t kOperationCount = 10;

constexpr std::string_view OperationName(Operation operation) {
  constexpr std::string_view kNames[kOperationCount] = {
      "send",         "receive",     "read",         "write",         "atomic",
      "fetch_atomic", "remote_read", "remote_write", "remote_atomic", "remote_fetch_atomic"};
  const auto index = static_cast<size_t>(operation);
  return index < std::size(kNames) ? kNames[index] : "none";
}

// What others may do with memory. A region cannot be kWrite. The numbers are stable.
enum class Access : uint8_t { kNone = 0, kRead = 1, kWrite = 2, kReadWrite = 3 };

constexpr bool Includes(Access rights, Access wanted) {
  return (static_cast<uint8_t>(wanted) & ~static_cast<uint8_t>(rights)) == 0;
}

// What an endpoint may do, as a set of bits. The numbers are stable.
enum class Capabilities : uint32_t {
  kNone = 0,
  kMessages = 1,  // Untagged sends and receives.
  kTagged = 2,    // Tagged sends and receives.
  kRma = 4,       // Reads and writes, as initiator and as target.
  kAtomics = 8,   // Atomics, as initiator and as target.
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

// Another endpoint, as one Endpoint or one AddressVector knows it. Meaningless to any other.
struct Peer {
  uint32_t index = 0;
  uint32_t generation = 0;

  bool operator==(const Peer&) const = default;
};
inline constexpr Peer kAnyPeer{};

// Part of a peer's memory.
struct RemoteRange {
  uint64_t address = 0;  // This is an offset, except in a registration with virtual addresses.
  uint64_t size = 0;
  uint64_t key = 0;  // This key is a registration's or a grant's. A Region does not use it.
};

}  // namespace weft
