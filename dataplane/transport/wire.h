// The bytes on the wire, as docs/wire-protocol.md describes them.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstring>
#include <optional>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/transport/connection_types.h"

namespace weft::wire {

// Every path is taken to carry this much.
inline constexpr size_t kMinDatagramSize = 512;
inline constexpr uint64_t kPacketNumberLimit = uint64_t{1} << 48;
inline constexpr Duration kMaxAckDelay = std::chrono::microseconds(200);

// Writes `value` at `out`, and returns what follows.
template <WireStruct T>
std::byte* Put(std::byte* out, const T& value) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

// Copies a T off the front of `bytes`. False if they are too few. Nobody else can change a datagram
// that has arrived, so this lacks the barrier by which Take() makes the compiler reload everything.
template <WireStruct T>
[[nodiscard]] bool Get(ConstBytes& bytes, T& out) {
  if (bytes.size() < sizeof out) return false;
  std::memcpy(&out, bytes.data(), sizeof out);
  bytes = bytes.subspan(sizeof out);
  return true;
}

enum class PacketKind : uint8_t {
  kFrames = 0,
  kBulk = 1,
  kProbe = 2,
  kGoodbye = 3,
  kReset = 4,
  kTrial = 5,  // Outside any connection: see path_trial.h.
};

inline constexpr uint8_t kAckNow = 0x10;
// Set and cleared by a SealedLink.
inline constexpr uint8_t kSealed = 0x80;
// A Connection rejects a packet with any of these.
inline constexpr uint8_t kReservedFlags = 0xe0;

struct PacketHeader {
  static constexpr int kNumberShift = 16;

  static PacketHeader Make(uint8_t version, PacketKind kind, uint8_t flags, uint64_t number,
                           ConnectionId id) {
    const uint64_t kind_and_flags = static_cast<uint8_t>(kind) | flags;
    return {version | kind_and_flags << 8 | number << kNumberShift, id};
  }

  uint8_t version() const { return word & 0xff; }
  PacketKind kind() const { return static_cast<PacketKind>(word >> 8 & 0x0f); }
  uint8_t flags() const { return word >> 8 & 0xf0; }
  uint64_t number() const { return word >> kNumberShift; }
  PacketHeader Later(uint64_t packets) const {
    return {word + (packets << kNumberShift), connection_id};
  }

  uint64_t word;
  ConnectionId connection_id;
};

// A kFrames packet holds each frame at most once, in this order: a type, then its fields.
enum class FrameType : uint8_t {
  kAck = 1,      // AckHeader, then its AckRanges.
  kCredit = 2,   // The 64-bit stream offset that the peer may send up to.
  kStream = 3,   // A 64-bit stream offset, then bytes to the end of the packet.
  kReceipt = 4,  // Receipt. On a reliable link, it takes the place of kAck.
};

struct Receipt {
  uint64_t delivered;    // The stream up to here has been handled.
  uint64_t next_number;  // One past the largest packet number seen.
  uint32_t delay_us;     // Since that packet arrived.
  uint32_t reserved = 0;
};

inline constexpr size_t kMaxAckRanges = 96;
inline constexpr uint16_t kSawReordering = 1;

struct AckHeader {
  uint64_t largest;
  uint64_t oldest_pending;  // The acknowledger needs no news of its own packets before this one.
  uint32_t delay_us;        // Since `largest` arrived.
  uint16_t range_count;
  uint16_t flags;
};

// Counting down from `largest`: this many packets arrived, and this many before them did not.
struct AckRange {
  uint16_t received;
  uint16_t missing;
};

struct Ack {
  AckHeader header;
  AckRange ranges[kMaxAckRanges];
};

// What precedes the stream's bytes in a packet that has no other frame.
inline constexpr size_t kStreamHeaderSize = sizeof(PacketHeader) + 1 + sizeof(uint64_t);
// The most that precedes the stream's bytes in a packet.
inline constexpr size_t kMaxFramesOverhead =
    sizeof(PacketHeader) + 1 + sizeof(Ack) + 2 * (1 + sizeof(uint64_t));
static_assert(kMaxFramesOverhead < kMinDatagramSize);

struct Frames {
  bool has_ack = false;
  Ack ack;
  std::optional<Receipt> receipt;
  std::optional<uint64_t> credit;
  uint64_t stream_offset = 0;
  ConstBytes stream;
};

// Returns how many bytes the frame at the front of `body` has, or 0 if it is malformed.
size_t ParseAck(ConstBytes body, Ack& ack);

// Reads what follows the header of a kFrames packet. False if it is malformed.
[[nodiscard]] inline bool ParseFrames(ConstBytes body, Frames& frames) {
  const auto take_type = [&body](FrameType type) {
    if (body.empty() || static_cast<FrameType>(body.front()) != type) return false;
    body = body.subspan(1);
    return true;
  };
  if (body.empty()) return false;
  frames.has_ack = take_type(FrameType::kAck);
  if (frames.has_ack) {
    const size_t size = ParseAck(body, frames.ack);
    if (size == 0) return false;
    body = body.subspan(size);
  } else if (take_type(FrameType::kReceipt) && !Get(body, frames.receipt.emplace())) {
    return false;
  }
  if (take_type(FrameType::kCredit) && !Get(body, frames.credit.emplace())) return false;
  if (!take_type(FrameType::kStream)) return body.empty();
  if (!Get(body, frames.stream_offset)) return false;
  frames.stream = body;
  return !body.empty();
}

// A kBulk packet: this, then bytes to its end.
struct BulkHeader {
  PacketHeader packet;
  uint64_t slice;
  uint64_t offset;  // Within the pull.
};

// A kTrial packet: this, then padding.
struct TrialHeader {
  PacketHeader packet;
  uint32_t size;  // The length of the whole datagram.
  uint16_t path;
  uint8_t progress;
  uint8_t asks;  // 1 if it wants an answer even where it brings no news.
};

// The stream is a series of records, each after 32 bits that hold its kind and size.
enum class RecordKind : uint8_t {
  kMessage = 0,
  kSlice = 1,        // Slice.
  kCancelSlice = 2,  // A slice's id.
  kVerdict = 3,      // Verdict.
};
using RecordPrefix = uint32_t;
inline constexpr int kRecordKindShift = 24;
// How far past what it has delivered a receiver accepts the stream, and so the first credit. Only
// bytes that wait behind a hole take memory, and past kSureStreamWindow they may be refused.
inline constexpr uint64_t kStreamWindow = 32 * kMiB;
// This is the whole window on a reliable link, which would not send refused bytes again. The
// longest list fits in it, and so crosses the network at once.
inline constexpr uint64_t kSureStreamWindow = 3 * kMiB;

// A slice's id is a serial number times this, plus a slot. It replaces the last one in its slot.
inline constexpr size_t kSliceSlots = 2048;
inline constexpr uint64_t kMaxSliceSize = 1 * kMiB;

// A part of a pull that its destination asks for. The source sends no bulk but in answer to one.
struct Slice {
  uint64_t id;
  PullSource source;
  uint64_t offset;  // Within the pull.
  uint64_t size;
};

// Why a slice's bytes will not come: an ErrorCode, which is kOk if it asked for none.
struct Verdict {
  uint64_t slice;
  uint64_t error;
};

}  // namespace weft::wire
