#pragma once

#include <cstdint>

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/reports.h"
#include "dataplane/library/messages/matcher.h"
#include "dataplane/library/messages/rendezvous.h"
#include "dataplane/library/messages/unexpected_messages.h"
#include "dataplane/ring/handover_copy.h"

namespace weft {

// Brings receives and messages together, whichever comes first.
class Receives {
 public:
  Receives(const CloseState& close_state, const Bindings& bindings, Operations& operations,
           Peers& peers, Reports& reports, Endings& endings, Matchers& matchers,
           UnexpectedMessages& unexpected, Rendezvous& rendezvous)
      : close_state_(close_state),
        bindings_(bindings),
        operations_(operations),
        peers_(peers),
        reports_(reports),
        endings_(endings),
        matchers_(matchers),
        unexpected_(unexpected),
        rendezvous_(rendezvous) {}

  // The receive takes the oldest messages that fit it, or waits for one.
  void Post(Op& receive);
  // Gives an unexpected message to a receive. Both have left the matcher, unless the receive is a
  // multi-receive.
  [[gnu::noinline]] void Consume(Op& receive, Unexpected& message);
  // Ends an unexpected message that has left the matcher, as if it had been received.
  void Drop(Unexpected& message);

  // A whole message has come. Returns whether to read on, as ChannelListener::OnRecord does.
  bool OnMessage(PeerState& peer, Transport transport, uint8_t flags, ConstBytes record);
  bool OnPart(PeerState& peer, ConstBytes part);
  // The rest of the peer's last message will not come.
  void DropParts(PeerState& peer);
  void OnEnvelope(PeerState& peer, const Envelope& envelope);
  // Forgets the message of a send that was aborted. False if none waits for a receive.
  bool DropEnvelope(const PeerState& peer, const Reply& abort);

 private:
  [[gnu::noinline]] void Hold(PeerState& peer, Arrival arrival, bool is_envelope,
                              ConstBytes stored);
  [[gnu::noinline]] void Deliver(Op& matched, Arrival arrival, ConstBytes message);
  // Finds the receive or the store for a message that comes in parts.
  [[gnu::noinline]] void BeginParts(PeerState& peer, Arrival arrival, uint64_t size);
  void Accept(Op& matched, const Arrival& arrival, const Envelope& envelope);
  // Returns the operation that takes a message of `size` bytes: `matched`, or a part of it.
  Op& Meet(Op& matched, const Arrival& arrival, uint64_t size);
  Op& CarvePart(Op& multi, uint64_t size);

  const CloseState& close_state_;
  const Bindings& bindings_;
  Operations& operations_;
  Peers& peers_;
  Reports& reports_;
  Endings& endings_;
  Matchers& matchers_;
  UnexpectedMessages& unexpected_;
  Rendezvous& rendezvous_;
};

// Completes a plain receive that has left the matcher and has room for the whole message.
[[gnu::always_inline]] inline void DeliverPlainly(const Bindings& bindings, Operations& operations,
                                                  Reports& reports, Op& receive, PeerState& peer,
                                                  const Arrival& arrival, ConstBytes message) {
  const Binding& binding = bindings.Of(Operation::kReceive);
  std::byte* const buffer = receive.payload.data;
  if (receive.report) {
    Completion& entry =
        reports.NewEntry(*binding.queue, Operation::kReceive, receive.context, &peer,
                         arrival.Has(MessageFlags::kTagged), arrival.Has(MessageFlags::kData));
    entry.size = entry.message_size = message.size();
    entry.tag = arrival.tag;
    entry.data = arrival.data;
    entry.buffer = buffer;
  }
  if (receive.peer.generation != 0) --peer.unfinished_receives;
  operations.FreeReceivePlaces(1);
  operations.Release(receive);
  reports.Count(binding.counter, arrival.transport, Operation::kReceive, message.size());
  // The copy comes last, so that few values have to outlive its call.
  CopyArrival(buffer, message.data(), message.size());
}

}  // namespace weft
