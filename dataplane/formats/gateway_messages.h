// What gateways say on a connection's ordered stream. docs/wire-protocol.md describes each.
#pragma once

#include <cstdint>

#include "dataplane/formats/atomics.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/transport/connection_types.h"

namespace weft::gateway {

// A message's first byte. Unknown types are ignored.
enum class MessageType : uint8_t {
  kData = 1,          // ChannelMessage and payload.
  kSignal = 2,        // ChannelMessage and payload.
  kFlush = 3,         // ChannelMessage.
  kFlushed = 4,       // ChannelMessage: the kFlush, with its ends swapped.
  kGone = 5,          // ChannelMessage: `source` no longer exists. `destination` 0 tells everyone.
  kWatch = 6,         // ChannelMessage: `source` wants a kGone for `destination`, now or later.
  kWrite = 7,         // JobMessage and the bytes. Answered by kResult.
  kPush = 8,          // JobMessage: asks for a pull from kPushSource. Answered by kResult.
  kCancel = 9,        // JobMessage: hastens the kResult of a kPush.
  kPing = 10,         // JobMessage. Answered by kResult.
  kResult = 11,       // JobMessage.
  kPulled = 12,       // JobMessage: a transfer has read this range. For the metrics.
  kLeaseWanted = 13,  // LeaseMessage and LeaseRequest. Answered by kLeaseGranted.
  kLeaseGranted =
      14,  // LeaseMessage and, without an error, a ReadableRange: the piece or its front.
  kLeaseReturned = 15,  // LeaseMessage. Without an error it was read, and kLeaseSettled answers.
  kLeaseSettled = 16,   // LeaseMessage: whether the source was valid until the return.
  kRails = 17,          // LeaseMessage and a RailAddress for each of the sender's rails.
  kAtomic = 18,         // AtomicMessage, then all that followed the AtomicCommand.
  kAtomicAnswer = 19,   // AtomicAnswer, then the earlier values.
  kPacing = 20,         // JobMessage: `length` is 1 if pulls from the sender need turns, or else 0.
  kTurnWanted = 21,     // JobMessage: for `length` more bytes of a pull. 0 withdraws the wish.
  kTurn = 22,           // JobMessage: `length` more bytes of the pull may be asked for.
  kResend = 23,         // ChannelMessage: `source` has room now for what it lacks of `destination`.
};

// ChannelMessage::flags of a kFlush.
inline constexpr uint8_t kSourceHasEnded = 1;

struct ChannelMessage {
  MessageType type{};
  uint8_t reserved[5] = {};
  uint8_t kind = 0;
  uint8_t flags = 0;
  EndpointId source = 0;
  EndpointId destination = 0;
  uint32_t sequence = 0;
  uint32_t acknowledged = 0;
};
static_assert(sizeof(ChannelMessage) == 32);

// Chosen by the gateway that asks. Never 0, except in a kPing whose answer nobody waits for.
using JobId = uint64_t;
// Copies count up from 0 and atomics from here, so that no two jobs share a number.
inline constexpr JobId kFirstAtomicJob = JobId{1} << 63;

struct JobMessage {
  MessageType type{};
  ErrorCode error = ErrorCode::kOk;  // For kResult.
  uint8_t is_transfer = 0;           // For kPush.
  uint8_t reserved[5] = {};
  JobId job = 0;
  EndpointId grantor = 0;  // For kWrite and kPush: whose grant the key is. 0 if it is a region's.
  uint64_t key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};
static_assert(sizeof(JobMessage) == 48);

// The fields are AtomicCommand's.
struct AtomicMessage {
  MessageType type = MessageType::kAtomic;
  AtomicSpec spec;
  uint8_t ranges = 0;
  uint8_t reserved[3] = {};
  JobId job = 0;
  EndpointId source = 0;
  EndpointId grantor = 0;
  uint64_t session = 0;
  uint64_t serial = 0;
  uint64_t settled = 0;
};
static_assert(sizeof(AtomicMessage) == 56);

struct AtomicAnswer {
  MessageType type = MessageType::kAtomicAnswer;
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[6] = {};
  JobId job = 0;
  uint64_t session = 0;
};

struct LeaseMessage {
  MessageType type{};
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[6] = {};
  uint64_t lease = 0;  // Chosen by the reader, and never used twice on a connection.
};

struct LeaseRequest {
  PullSource source;
  uint64_t offset = 0;  // Within the pull.
  uint64_t length = 0;
};

// Of one connection, at one time.
inline constexpr size_t kMaxLeases = 256;
inline constexpr uint64_t kMaxLeaseBytes = 8 * kMiB;
// In place of a lease: the source is valid, but only sends can bring it.
inline constexpr ErrorCode kUseSends = ErrorCode::kResourceExhausted;

// Paced pulls give way to the next after this much, so a pipeline of short ones ends in order.
inline constexpr uint64_t kBytesBeforeNextPull = 1 * kMiB;

// A pull names {kRegionSource, key}, {kPushSource, job} or {endpoint, key of an offer or a grant},
// and then its own job.
inline constexpr uint64_t kRegionSource = 0;
inline constexpr uint64_t kPushSource = ~uint64_t{0};

}  // namespace weft::gateway
