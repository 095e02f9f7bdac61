// The entries of the queues that libefa shares with a device. No package has a header for them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft::efa_model {

enum class Operation : uint8_t { kSend, kRead, kWrite };

// Keys have this many bits, and the rest of their word is for flags.
inline constexpr uint32_t kKeyMask = 0xff'ffff;

struct MemorySpan {
  uint32_t length = 0;
  uint32_t key = 0;
  uint64_t address = 0;
};

// The front of a send queue's entry. For a send, its spans or its inline bytes follow. For RDMA,
// the remote span and then the local one do.
struct WorkEntry {
  static constexpr uint32_t kNarrowBytes = 64;
  static constexpr uint32_t kWideBytes = 128;
  static constexpr uint32_t kNarrowInlineBytes = 32;
  static constexpr uint32_t kWideInlineBytes = 80;

  Operation operation() const { return static_cast<Operation>(kind & 0x0f); }
  bool has_immediate() const { return (kind & 0x10) != 0; }
  bool is_inline() const { return (kind & 0x20) != 0; }
  uint32_t phase() const { return state & 1; }

  uint16_t id;
  uint8_t kind;
  uint8_t state;
  uint16_t destination_qpn;
  uint16_t count;  // Of the spans, or of the inline bytes.
  uint32_t immediate;
  uint16_t ah;
  uint16_t hints;
  uint32_t qkey;
  std::array<std::byte, 12> unused;
};
static_assert(sizeof(WorkEntry) == 32);

// One span of a posted receive.
struct ReceiveEntry {
  MemorySpan span() const { return {length, key_and_flags & kKeyMask, address}; }
  bool is_last() const { return key_and_flags >> 31 != 0; }

  uint64_t address;
  uint16_t id;
  uint16_t length;
  uint32_t key_and_flags;
};
static_assert(sizeof(ReceiveEntry) == 16);

// A queue with short entries has only the fields before `detail`.
struct CompletionEntry {
  static constexpr uint32_t kShortBytes = 16;
  // The bits of `flags`. The phase is 1 on the first lap of the queue, and then alternates.
  static constexpr uint8_t kPhase = 1;
  static constexpr uint8_t kOfSendQueue = 1 << 1;
  static constexpr uint8_t kOfReceiveQueue = 2 << 1;
  static constexpr uint8_t kHasImmediate = 1 << 3;
  static constexpr uint8_t FlagsOf(Operation operation) {
    return static_cast<uint8_t>(operation) << 4;
  }

  uint16_t id = 0;
  uint8_t status = 0;
  uint8_t flags = 0;
  uint16_t qpn = 0;
  // The rest is for a receive.
  uint16_t length = 0;
  uint16_t ah = 0;
  uint16_t source_qpn = 0;
  uint32_t immediate = 0;
  // A write's has the upper half of its length, and an unknown sender's has its GID.
  std::array<uint8_t, 16> detail{};
};
static_assert(sizeof(CompletionEntry) == 32);

// A completion queue's doorbell has this bit, and counts the entries taken in its low 16.
inline constexpr uint32_t kArmedBit = 1U << 31;

}  // namespace weft::efa_model
