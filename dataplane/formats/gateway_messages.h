// What gateways say on a connection's ordered stream. Each message is one of the structs below, and
// its comment says which bytes follow it.
#pragma once

#include <array>
#include <cstdint>

#include "dataplane/formats/atomics.h"
#include "dataplane/formats/pull_source.h"
#include "dataplane/formats/uplink_records.h"

namespace weft::gateway {

// A message's first byte. A gateway ignores a number that it does not know.
enum class MessageType : uint8_t {
  kData = 1,
  kSignal = 2,
  kFlush = 3,
  kFlushed = 4,
  kGone = 5,
  kWatch = 6,
  kWrite = 7,
  kPush = 8,
  kCancel = 9,
  kPing = 10,
  kResult = 11,
  kPulled = 12,
  kLeaseWanted = 13,
  kLease = 14,
  kLeaseUsed = 15,
  kLeaseRecall = 16,
  kRails = 17,
  kAtomic = 18,
  kAtomicAnswer = 19,
  kPacing = 20,
  kTurnWanted = 21,
  kTurn = 22,
  kResend = 23,
  kList = 40,
  kListDone = 41,
};

// Carries one record of a channel, whose payload follows. The last six fields are those of the
// ChannelHeader, with both ends named.
struct RecordMessage {
  MessageType type = MessageType::kData;  // It is kData or kSignal, as the record was.
  uint8_t reserved[5] = {};
  uint8_t kind = 0;
  uint8_t flags = 0;
  EndpointId source = 0;
  EndpointId destination = 0;
  uint32_t sequence = 0;
  uint32_t acknowledged = 0;
};

// Asks whether the records from `begin` up to, but without, `end` are in the destination's ring.
// The answer is a FlushedMessage if they are, and otherwise a ResendMessage once there is room.
struct FlushMessage {
  // This flag says that the source reads nothing more, so records for it need not be kept.
  static constexpr uint8_t kSourceHasEnded = 1;

  MessageType type = MessageType::kFlush;
  uint8_t reserved[5] = {};
  uint8_t kind = 0;
  uint8_t flags = 0;
  EndpointId source = 0;
  EndpointId destination = 0;
  uint32_t end = 0;
  uint32_t begin = 0;
};

// Repeats the FlushMessage that it answers, with the source and the destination swapped.
struct FlushedMessage {
  MessageType type = MessageType::kFlushed;
  uint8_t reserved[5] = {};
  uint8_t kind = 0;
  uint8_t flags = 0;
  EndpointId source = 0;
  EndpointId destination = 0;
  uint32_t end = 0;
  uint32_t begin = 0;
};

// Says that `source` no longer exists. A `destination` of 0 tells every endpoint.
struct GoneMessage {
  MessageType type = MessageType::kGone;
  uint8_t reserved[6] = {};
  uint8_t flags = 0;  // It may be kMayHaveLostRecords.
  EndpointId source = 0;
  EndpointId destination = 0;
  uint64_t unused = 0;
};

// Says that `source` wants a GoneMessage when `destination` ends, or now if it has.
struct WatchMessage {
  MessageType type = MessageType::kWatch;
  uint8_t reserved[7] = {};
  EndpointId source = 0;
  EndpointId destination = 0;
  uint64_t unused = 0;
};

// Says that `source` now has room for the records of `destination` that it lacks.
struct ResendMessage {
  MessageType type = MessageType::kResend;
  uint8_t reserved[7] = {};
  EndpointId source = 0;
  EndpointId destination = 0;
  uint64_t unused = 0;
};

// The number by which a gateway names a copy, a ping or an atomic that it asks of another. It is
// never 0, except in a ping whose answer nobody waits for.
using RequestId = uint64_t;
// Copies count up from 0 and atomics from here, so that no two requests share a number.
inline constexpr RequestId kFirstAtomicRequest = RequestId{1} << 63;

// Asks for a write, and is followed by all that followed its WriteCommand. A ResultMessage answers.
struct WriteMessage {
  MessageType type = MessageType::kWrite;
  uint8_t strides = 0;
  uint8_t reserved[6] = {};
  RequestId request = 0;
  EndpointId grantor = 0;  // The endpoint whose grant `key` opens, or 0 if it opens a region.
  uint64_t key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

// Asks the receiver to pull from kPushSource into its range. The push's EarlyNotice follows, if it
// has one. A ResultMessage answers it.
struct PushMessage {
  MessageType type = MessageType::kPush;
  uint8_t has_lists = 0;  // It takes the lists that came under `request`.
  uint8_t is_transfer = 0;
  uint8_t continues = 0;  // This and `extent` mean what they do in a PullSource.
  uint8_t reserved[4] = {};
  RequestId request = 0;
  EndpointId grantor = 0;  // The endpoint whose grant `key` opens, or 0 if it opens a region.
  uint64_t key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t extent = 0;
};

// One record of a copy's lists follows, as list_records.h describes. A pull sends its source's
// list, and a push sends both.
struct ListMessage {
  MessageType type = MessageType::kList;
  uint8_t reserved[7] = {};
  RequestId request = 0;
  uint64_t domain = 0;  // Tells the sender's domains apart, so that each gets its share of memory.
};

// Says that the lists of a request will not be used any more.
struct ListDoneMessage {
  MessageType type = MessageType::kListDone;
  uint8_t reserved[7] = {};
  RequestId request = 0;
};

// Hastens the ResultMessage of a push.
struct CancelMessage {
  MessageType type = MessageType::kCancel;
  uint8_t reserved[7] = {};
  RequestId request = 0;
  uint64_t unused[4] = {};
};

// Asks for a ResultMessage at once.
struct PingMessage {
  MessageType type = MessageType::kPing;
  uint8_t reserved[7] = {};
  RequestId request = 0;
  uint64_t unused[4] = {};
};

// Ends a write, a push or a ping.
struct ResultMessage {
  MessageType type = MessageType::kResult;
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[6] = {};
  RequestId request = 0;
  uint64_t unused[4] = {};
};

// Says that a transfer has read this range of the receiver's region, which its metrics then count.
struct PulledMessage {
  MessageType type = MessageType::kPulled;
  uint8_t reserved[23] = {};
  uint64_t key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

// Asks for a lease that holds byte `at` of the source. One LeaseMessage answers it.
struct LeaseWantedMessage {
  MessageType type = MessageType::kLeaseWanted;
  uint8_t reserved[7] = {};
  PullSource source;
  uint64_t at = 0;
};

// The first two parts of its source's name, and then a number that the source never uses twice.
using LeaseName = std::array<uint64_t, 3>;

// Lets the receiver read the ReadableRange that follows, unless there is an error.
struct LeaseMessage {
  MessageType type = MessageType::kLease;
  ErrorCode error = ErrorCode::kOk;
  uint8_t standing = 0;  // It may be kept for later pulls.
  uint8_t reserved[5] = {};
  RequestId request = 0;  // The pull that wanted it, or 0 if it travels ahead of a loan or a push.
  LeaseName name{};
  // Where the range begins, and up to where the source is known to be valid. Both count as the
  // offset in a PullSource does.
  uint64_t offset = 0;
  uint64_t source_end = 0;
  int64_t term = 0;  // How many more nanoseconds the source lasts, or INT64_MAX.
};

// Says that so many more bytes were read. Once it is returned, no read of the lease is under way.
struct LeaseUsedMessage {
  MessageType type = MessageType::kLeaseUsed;
  uint8_t returned = 0;
  uint8_t reserved[6] = {};
  LeaseName name{};
  uint64_t bytes = 0;
};

// Asks for the lease with this number to be returned, once the reads under way have ended.
struct LeaseRecallMessage {
  MessageType type = MessageType::kLeaseRecall;
  uint8_t reserved[7] = {};
  uint64_t lease = 0;
};

// A RailAddress follows for each of the sender's rails.
struct RailsMessage {
  MessageType type = MessageType::kRails;
  uint8_t is_wide = 0;  // The sender has the address handles for reads on all pairs of rails.
  uint8_t reserved[14] = {};
};

// Carries an AtomicCommand, which explains the fields, and is followed by all that followed that.
struct AtomicMessage {
  MessageType type = MessageType::kAtomic;
  AtomicSpec spec;
  uint8_t ranges = 0;
  uint8_t reserved[3] = {};
  RequestId request = 0;
  EndpointId source = 0;
  EndpointId grantor = 0;
  uint64_t session = 0;
  uint64_t serial = 0;
  uint64_t settled = 0;
};

// The earlier values follow, if the atomic fetched and succeeded.
struct AtomicAnswerMessage {
  MessageType type = MessageType::kAtomicAnswer;
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[6] = {};
  RequestId request = 0;
  uint64_t session = 0;
};

// Says whether pulls from the sender need turns.
struct PacingMessage {
  MessageType type = MessageType::kPacing;
  uint8_t reserved[39] = {};
  uint64_t paces = 0;
};

// Asks for a turn of `length` more bytes for a pull, and a `length` of 0 withdraws the wish. The
// other fields are those of its PullSource.
struct TurnWantedMessage {
  MessageType type = MessageType::kTurnWanted;
  uint8_t reserved[7] = {};
  RequestId request = 0;
  EndpointId endpoint = 0;
  uint64_t key = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

// Allows the receiver to ask for `length` more bytes of a pull.
struct TurnMessage {
  MessageType type = MessageType::kTurn;
  uint8_t reserved[7] = {};
  RequestId request = 0;
  uint64_t unused[3] = {};
  uint64_t length = 0;
};

template <size_t kBytes, typename... Messages>
inline constexpr bool kAllHaveSize = ((sizeof(Messages) == kBytes) && ...);
static_assert(kAllHaveSize<32, RecordMessage, FlushMessage, FlushedMessage, GoneMessage,
                           WatchMessage, ResendMessage>);
static_assert(kAllHaveSize<48, WriteMessage, CancelMessage, PingMessage, ResultMessage,
                           PulledMessage, PacingMessage, TurnWantedMessage, TurnMessage>);
static_assert(kAllHaveSize<16, LeaseRecallMessage, RailsMessage>);
static_assert(sizeof(PushMessage) == 56 && sizeof(ListMessage) == 24);
static_assert(sizeof(LeaseWantedMessage) == 72 && sizeof(LeaseMessage) == 64);
static_assert(sizeof(LeaseUsedMessage) == 40);
static_assert(sizeof(AtomicMessage) == 56 && sizeof(AtomicAnswerMessage) == 24);

// The most leases that one connection may hold at a time: those that it wanted, standing or not,
// and those that were sent ahead.
inline constexpr size_t kMaxLeases = 256;
inline constexpr size_t kMaxLeasesAhead = 2048;
// These errors in a LeaseMessage mean that the source is valid, but only sends can bring it:
// because of a fault, or because it is still being registered.
inline constexpr ErrorCode kUseSends = ErrorCode::kResourceExhausted;
inline constexpr ErrorCode kNotYetRegistered = ErrorCode::kBusy;

// Paced pulls give way to the next after this much, so a pipeline of short ones ends in order.
inline constexpr uint64_t kBytesBeforeNextPull = 1 * kMiB;

// A pull's name is {kRegionSource, key}, {kPushSource, the push's request} or {endpoint, key of a
// loan or a grant}, followed by the pull's own request.
inline constexpr uint64_t kRegionSource = 0;
inline constexpr uint64_t kPushSource = ~uint64_t{0};

}  // namespace weft::gateway
