// What two endpoints say to each other over a channel, whatever carries it.
//
// A message travels whole if its channel can take it, and between nodes may then come in parts. A
// longer one stays with its sender until a receive matches:
//
//   all is lent:        Envelope with a Loan ->                              <- Returned
//   the front is lent:  Envelope with a Loan ->  <- AcceptRest  Piece ... -> <- Returned for each
//   nothing is lent:    Envelope ->              <- Accept      Piece ... -> <- Returned for loans
//
// A Request reaches the peer's registrations. Few bytes travel in it or in its Done. Many move as a
// large message does: a write's Request stands for the Envelope, and a read's for the Accept.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "dataplane/base/bytes.h"
#include "dataplane/formats/atomics.h"
#include "weft/buffer.h"
#include "weft/types.h"

namespace weft {

// The one version of these records that a release speaks. Between nodes, each side announces it.
inline constexpr uint64_t kRecordsVersion = 2;

// The longest message that travels whole on any channel.
inline constexpr size_t kEagerLimit = 8 * kKiB;
// The longest that can do so between nodes, and the most of it that one record brings.
inline constexpr size_t kMaxWholeMessage = 256 * kKiB;
inline constexpr size_t kPartBytes = 16 * kKiB;

enum class RecordKind : uint8_t {
  kEnvelope = 1,
  kAccept = 2,  // Reply: the receive, and how many bytes it takes. Voids the envelope's loan.
  kPiece = 3,
  kReturned = 4,  // Reply: `value` is the loan's key.
  // Reply: the sender's half of the operation has failed. If it never heard of the other half,
  // `your_id` is 0, and `value` is the tag in its envelope.
  kAbort = 5,
  kName = 6,  // kRecordsVersion, then the sender's "F/D/E". First on a channel between nodes.

  kRanges = 7,   // The id of the Request that follows, and its next kRangesPerRecord RemoteRanges.
  kRequest = 8,  // Request, its last RemoteRanges, then a Loan or the bytes that it brings.
  // Reply, then what was read or fetched: `my_id` is the weight given back, and `value` a Fault.
  // One answers each Request, and each message that asks for a receipt. One whose `your_id` is 0
  // answers nothing: its `value` is 1 while the queue for notifications is full, and then 0.
  kDone = 9,

  // Each is a Reply whose `your_id` is the request's number, then private data.
  kConnect = 10,    // To a listener.
  kQueued = 11,     // From it: its program will decide.
  kRejected = 12,   // From it: `value` is a Rejection.
  kAccepted = 13,   // From the endpoint that took the request.
  kConfirmed = 14,  // To that one: `value` is 0 if the connection is no longer wanted.

  kAcceptRest = 20,  // It is as kAccept, but the receiver is fetching the envelope's loan.
  // The next bytes of the last message, which nothing else interrupts. None means that the rest
  // will not come, because the region that held it was refilled.
  kPart = 21,

  kMessage = 32,  // Plus MessageFlags: a MessageHead, then the bytes.
};

struct MessageFlags {
  static constexpr uint8_t kTagged = 1;
  static constexpr uint8_t kData = 2;
  static constexpr uint8_t kReceipt = 4;  // Answer with kDone once a receive has it.
  static constexpr uint8_t kInParts = 8;  // It goes on in kPart records.
  static constexpr uint8_t kAll = 15;
};

// The words before a whole message's bytes. Only the tag, which is 0 if there is none, always
// travels. The methods are inlined, so that constant flags leave nothing but moves.
struct MessageHead {
  static constexpr size_t kMaxBytes = 32;

  static constexpr size_t BytesFor(uint8_t flags) {
    return 8 + ((flags & MessageFlags::kData) != 0 ? 8 : 0) +
           ((flags & MessageFlags::kReceipt) != 0 ? 8 : 0) +
           ((flags & MessageFlags::kInParts) != 0 ? 8 : 0);
  }
  // Both need BytesFor(flags) bytes. A peer that changes them meanwhile garbles only its message.
  [[gnu::always_inline]] static MessageHead Read(uint8_t flags, const std::byte* from) {
    MessageHead head;
    ForEachWord(head, flags,
                [from](uint64_t& word, size_t at) { std::memcpy(&word, from + at, 8); });
    return head;
  }
  [[gnu::always_inline]] ConstBytes Write(uint8_t flags, std::byte* to) const {
    ForEachWord(*this, flags, [to](uint64_t word, size_t at) { std::memcpy(to + at, &word, 8); });
    return {to, BytesFor(flags)};
  }

  uint64_t tag = 0;
  uint64_t data = 0;     // With kData.
  uint64_t send_id = 0;  // With kReceipt.
  uint64_t size = 0;     // With kInParts: that of the whole message.

 private:
  template <typename Head, typename Visit>
  [[gnu::always_inline]] static void ForEachWord(Head& head, uint8_t flags, Visit visit) {
    size_t at = 0;
    visit(head.tag, at);
    if ((flags & MessageFlags::kData) != 0) visit(head.data, at += 8);
    if ((flags & MessageFlags::kReceipt) != 0) visit(head.send_id, at += 8);
    if ((flags & MessageFlags::kInParts) != 0) visit(head.size, at + 8);
  }
};

constexpr RecordKind MessageKind(uint8_t flags) {
  return static_cast<RecordKind>(static_cast<uint8_t>(RecordKind::kMessage) | flags);
}

// Whether a send may have completed with such a record still on its way.
constexpr bool CarriesMessage(RecordKind kind) {
  return kind >= RecordKind::kMessage || kind == RecordKind::kPiece || kind == RecordKind::kPart;
}

// Bytes that the sender has put within the receiver's reach. The channel gives `key` its meaning.
struct Loan {
  uint64_t key = 0;  // 0: a slot of the bounce buffer, which needs no kReturned.
  uint64_t offset = 0;
  uint64_t length = 0;
};

struct Envelope {
  uint64_t tag = 0;
  uint64_t data = 0;
  uint64_t flags = 0;  // MessageFlags.
  uint64_t size = 0;
  uint64_t send_id = 0;
  Loan loan;  // All of the message, its front, or empty.
};

struct Piece {
  uint64_t receive_id = 0;
  uint64_t send_id = 0;
  Loan loan;  // The next bytes of the message.
};

struct Reply {
  uint64_t your_id = 0;
  uint64_t my_id = 0;
  uint64_t value = 0;
};

struct Request {
  static constexpr uint8_t kData = 1;
  // The initiator has already done it, to a region or a grant. One range gives the size.
  static constexpr uint8_t kNotice = 2;
  // A Stride follows the one range, and takes its place but for the key.
  static constexpr uint8_t kStride = 4;

  uint64_t id = 0;
  uint64_t data = 0;
  Operation operation = Operation::kNone;  // As the initiator sees it.
  uint8_t flags = 0;
  AtomicSpec atomic;
  uint8_t reserved = 0;
  uint16_t ranges = 0;  // In this record.
};

inline constexpr size_t kRangesPerRecord = 128;

// An initiator's unanswered requests weigh this much at most, which bounds what its target holds.
inline constexpr uint64_t kRequestBudget = kMaxPieces;
constexpr uint64_t RequestWeight(size_t ranges) { return std::max<uint64_t>(ranges, 64); }

// Why a target did not carry a request out.
enum class Fault : uint8_t {
  kNone = 0,
  kKey = 1,
  kRange = 2,
  kRights = 3,
  kAlignment = 4,
  kNoRma = 5,
  kNoAtomics = 6,
  kNoRemoteRead = 7,
  kNoRemoteWrite = 8,
  kNothingBound = 9,
  kAbandoned = 10,
};

enum class Rejection : uint8_t { kByProgram = 0, kNotListening = 1, kQueueFull = 2 };

// What a receiver with too many unexpected messages asks of a sender.
enum class Pressure : uint8_t { kNone = 0, kEnvelopesOnly = 1, kStop = 2 };

// A message no longer than its envelope gains nothing by staying behind.
constexpr Pressure ToleratedByWholeMessage(size_t size) {
  return size <= sizeof(Envelope) ? Pressure::kEnvelopesOnly : Pressure::kNone;
}

}  // namespace weft
