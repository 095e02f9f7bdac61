#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/formats/channel_records.h"
#include "dataplane/library/core/op.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

struct PeerState;

inline Status PeerGone() { return {ErrorCode::kPeerGone, "it closed its endpoint or died"}; }

// What channels tell the engine. No call destroys a channel.
class ChannelEvents {
 public:
  // `record` is untrusted and may change under the reader. False asks to end the batch, because
  // the program has receives to post before more messages come.
  virtual bool OnRecord(PeerState& peer, Transport transport, RecordKind kind,
                        ConstBytes record) = 0;
  // The peer has answered, for the first time or since it was out of reach.
  virtual void OnPeerHeard(PeerState& peer) = 0;
  // The peer cannot be reached now. Its operations fail, and it may be tried again.
  virtual void OnPeerUnreachable(PeerState& peer, const Status& cause) = 0;
  // The peer is gone for good, and all that it sent has been delivered.
  virtual void OnPeerLost(PeerState& peer, const Status& cause) = 0;

 protected:
  ~ChannelEvents() = default;
};

// Reliable, ordered records to and from one peer, and a way to move bulk beside them.
class Channel {
 public:
  enum class Fetched : uint8_t {
    kDone,
    kStarted,     // GatewayCopies reports the end.
    kOutOfReach,  // Ask for the bytes another way.
    kWithdrawn,   // The peer closed meanwhile, so the bytes may be wrong.
    kRefilled,    // So may they if a fill has touched the region that holds them.
  };

  virtual ~Channel() = default;

  virtual Transport transport() const = 0;

  // Sends a record made of `head` and `rest`, unless there is no room or credit, or the peer asks
  // for more restraint than `tolerated`.
  virtual bool TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) = 0;
  // The same, for a record that has nowhere else to wait. The channel takes it without credit or a
  // route, if it can keep it where it outlasts this process.
  virtual bool TryKeep(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) {
    return TrySend(kind, tolerated, head, rest);
  }
  virtual bool connected() const = 0;
  // Whether a record of `size` bytes would be taken now. Connects, if need be.
  virtual bool HasRoom(size_t size) = 0;
  // Connects, so that the peer's death will be noticed.
  virtual void Watch() = 0;

  virtual Pressure pressure() const = 0;
  virtual void SetPressure(Pressure pressure) = 0;

  // Lends the rest of a send where it lies, if the peer may reach it there. `announcing` is true
  // for the envelope, which may wait long for its receive.
  virtual std::optional<Loan> LendInPlace(Op& send, bool announcing) = 0;
  // Copies the next piece of a send to where the peer can reach it, if there is room and its
  // memory is still there.
  virtual std::optional<Loan> LendCopy(Op& send) = 0;
  // The peer has finished with a loan. False if it holds no such loan.
  virtual bool Reclaim(const Op& send, uint64_t key) = 0;
  // Takes back all of a failed send's loans, pinning it for as long as that takes.
  virtual void Recall(Op& send) = 0;
  // Copies `loan` into a receive, from `receive.announced` on.
  virtual Fetched Fetch(const Loan& loan, Op& receive) = 0;

  // Lets go of a loan that no receive wants any more.
  virtual void Skip(const Loan& loan) = 0;

  // Stands for the records sent so far.
  virtual uint32_t Mark() const = 0;
  // Whether those are within the peer's reach, even if we exit. Works towards that.
  virtual bool HasPassed(uint32_t mark) = 0;
  // The same for all records, and for what we owe the peer.
  virtual bool Flush() = 0;
  // Whether the peer may have whole messages of ours, or pieces of one, still to read.
  virtual bool HasUnread() const = 0;
  // Runs timers, and returns when they are next due. `in_use`: operations depend on the peer.
  virtual Instant Tick(Instant now, bool in_use) = 0;
};

}  // namespace weft
