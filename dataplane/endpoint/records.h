// What two endpoints say to each other over a channel, whatever carries it.
//
// A small message travels whole. A large one stays with its sender until a receive matches:
//
//   from a region:  Envelope with a Loan ->                <- Returned
//   otherwise:      Envelope ->   <- Accept   Piece ... -> <- Returned, for loans that need it
#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"

namespace weft {

// The newest version of these records that we speak. Between nodes, each side announces its own,
// and keeps to version 1 until it has heard that the other has more.
inline constexpr uint64_t kRecordsVersion = 1;

// The longest message that travels whole.
inline constexpr size_t kEagerLimit = 8 * kKiB;

enum class RecordKind : uint8_t {
  kMessage = 1,        // A tag of 0, then the bytes.
  kTaggedMessage = 2,  // The tag, then the bytes.
  kEnvelope = 3,
  kAccept = 4,  // Reply: the receive, and how many bytes it takes. Voids the envelope's loan.
  kPiece = 5,
  kReturned = 6,  // Reply: `value` is the loan's key.
  kAbort = 7,     // Reply: the sender's half of the operation has failed.
  kName = 8,      // kRecordsVersion, then the sender's "F/D/E". First on a channel between nodes.
};

// Bytes that the sender has put within the receiver's reach. The channel gives `key` its meaning.
struct Loan {
  uint64_t key = 0;  // 0: a slot of the bounce buffer, which needs no kReturned.
  uint64_t offset = 0;
  uint64_t length = 0;
};

struct Envelope {
  uint64_t tag = 0;
  uint64_t tagged = 0;
  uint64_t size = 0;
  uint64_t send_id = 0;
  Loan loan;  // The whole message, or empty.
};

struct Piece {
  uint64_t receive_id = 0;
  Loan loan;  // The next bytes of the message.
};

struct Reply {
  uint64_t your_id = 0;
  uint64_t my_id = 0;
  uint64_t value = 0;
};

// What a receiver with too many unexpected messages asks of a sender.
enum class Pressure : uint8_t { kNone = 0, kEnvelopesOnly = 1, kStop = 2 };

}  // namespace weft
