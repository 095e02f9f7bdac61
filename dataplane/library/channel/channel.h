// Reliable, ordered records between two endpoints: over a pair of rings on one node, or through the
// uplink and two gateways. Channels know nothing of operations, and move no bulk.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/library/wait, dataplane/ring.
#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/formats/channel_records.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

// Each channel hands this to its listener, and never looks inside.
struct PeerState;

inline Status PeerGone() { return {ErrorCode::kPeerGone, "it closed its endpoint or died"}; }

// Hears what channels read. None of its methods may destroy a channel.
class ChannelListener {
 public:
  // `record` is untrusted and may change under the reader. Returning false ends the batch, which
  // lets the program post receives before more messages come.
  virtual bool OnRecord(PeerState& peer, Transport transport, RecordKind kind,
                        ConstBytes record) = 0;
  // The peer has answered, for the first time or since it was out of reach.
  virtual void OnPeerHeard(PeerState& peer) = 0;
  // The peer cannot be reached now. Its operations fail, and it may be tried again.
  virtual void OnPeerUnreachable(PeerState& peer, const Status& cause) = 0;
  // The peer is gone for good, and all that it sent has been delivered.
  virtual void OnPeerLost(PeerState& peer, const Status& cause) = 0;
  // The peer is gone for good, and its gateway cannot tell whether all that it sent has come.
  virtual void OnPeerLostInDoubt(PeerState& peer, bool has_sent_records) = 0;

 protected:
  ~ChannelListener() = default;
};

class Channel {
 public:
  virtual ~Channel() = default;

  virtual Transport transport() const = 0;
  virtual bool connected() const = 0;
  // Connects, so that the peer's death will be noticed.
  virtual void Watch() = 0;

  // Whether a record of `size` bytes would be taken now. Connects, if need be.
  virtual bool HasRoom(size_t size) = 0;
  // Sends a record made of `head` and `rest`, unless there is no room or credit, or the peer asks
  // for more restraint than `tolerated`.
  virtual bool TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) = 0;

  // Whether a message that is longer than kEagerLimit can travel whole. After kNow, SendPart takes
  // all its records. After kAsEnvelope, the channel works towards more credit for the next.
  enum class Fit : uint8_t { kNow, kLater, kAsEnvelope };
  virtual Fit FitOf(uint64_t /*size*/) { return Fit::kAsEnvelope; }
  virtual void SendPart(RecordKind /*kind*/, ConstBytes /*head*/, ConstBytes /*rest*/) {}

  // Whether the channel can keep records where they outlast this process, even with no route.
  virtual bool has_outbox() const { return false; }
  // Sends a record that has nowhere else to wait, or leaves it in the outbox if there is one.
  virtual bool TryKeep(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) {
    return TrySend(kind, tolerated, head, rest);
  }
  // Counts a send that TryKeep completed before there was a route, once its transport is known.
  virtual void CountSendLater(uint64_t /*bytes*/) {}

  // What the peer asks of our messages, and what we ask of its messages.
  virtual Pressure pressure() const = 0;
  virtual void SetPressure(Pressure pressure) = 0;

  // Stands for the records sent so far.
  virtual uint32_t Mark() const { return 0; }
  // Whether the records before `mark` are on the peer's node. If not, it works towards that.
  virtual bool HasPassed(uint32_t /*mark*/) { return true; }
  // Does as HasPassed for all records, and sends the acknowledgements that we owe.
  virtual bool Flush() { return true; }
  // Whether messages of ours are not known to have reached the peer's node.
  virtual bool HasUndelivered() const { return false; }
  // Whether the peer may have whole messages of ours, or pieces of one, still to read.
  virtual bool HasUnread() const = 0;

  // Runs timers, and returns when they are next due. `in_use` says that operations need the peer.
  virtual Instant Tick(Instant now, bool in_use) = 0;
};

}  // namespace weft
