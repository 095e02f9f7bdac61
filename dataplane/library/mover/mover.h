// Moves bulk, which is whatever does not fit a record. A channel carries the news of each loan, and
// a mover carries its bytes. A new way to move bytes, such as by a GPU, is a new Mover.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/library/buffers,
// dataplane/library/channel, dataplane/memory, dataplane/ring.
#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/base/clock.h"
#include "dataplane/formats/channel_records.h"
#include "dataplane/library/buffers/payload.h"

namespace weft {

// Moves bulk to and from one peer. Lending and fetching go on from what a payload has `covered`.
class Mover {
 public:
  enum class Fetched : uint8_t {
    kDone,
    kStarted,     // A CopyListener will hear of the end.
    kOutOfReach,  // Ask for the bytes another way.
    kWithdrawn,   // The peer closed meanwhile, so the bytes may be wrong.
    kRefilled,    // A fill has touched the region that holds the bytes, so they may be wrong.
  };

  virtual ~Mover() = default;

  // Lends the rest of a payload where it lies, if the peer may reach it there. `announcing` is true
  // for the loan in an envelope, which may wait long for its receive.
  virtual std::optional<Loan> LendInPlace(Payload& source, bool announcing) = 0;
  // Copies the front of a payload, or all of it, for the loan in an envelope. That pays only where
  // a round trip costs more than the copy.
  virtual std::optional<Loan> LendFront(Payload& /*source*/) { return std::nullopt; }
  // Whether a message that could travel whole is better lent where it lies.
  virtual bool PrefersLoan(const Payload& /*source*/) const { return false; }
  // Copies the next piece to where the peer can reach it, if there is room and the piece is intact.
  virtual std::optional<Loan> LendCopy(Payload& source) = 0;
  // The peer has finished with a loan. False if it holds no such loan. The payload has a command
  // for as long as the peer could still read it.
  virtual bool Reclaim(uint64_t op, Payload& source, uint64_t key) = 0;
  // Takes back all loans of a failed operation. Its payload has commands until that is safe.
  virtual void Abort(uint64_t op, Payload& source) = 0;

  // A receive has matched a long message.
  virtual void PrepareToFetch(Payload& /*destination*/) {}
  // Starts to copy one of the peer's loans.
  virtual Fetched Fetch(const Loan& loan, uint64_t op, Payload& destination) = 0;
  // Lets go of a loan that no receive wants any more.
  virtual void Skip(const Loan& loan) = 0;

  // Runs timers, and returns when they are next due.
  virtual Instant Tick(Instant /*now*/) { return kNever; }
};

}  // namespace weft
