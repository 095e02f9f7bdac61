#pragma once

#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/permits.h"
#include "dataplane/library/messages/receives.h"

namespace weft {

// Checks the program's calls to receive, peek and discard, and carries them out as far as they
// concern messages that are here already. An error changes nothing.
class ReceiveCalls {
 public:
  ReceiveCalls(const EndpointSettings& settings, const CloseState& close_state,
               const Bindings& bindings, const Permits& permits, Operations& operations,
               Peers& peers, Matchers& matchers, UnexpectedMessages& unexpected, Receives& receives)
      : receive_places_(settings.receive_queue_size),
        close_state_(close_state),
        bindings_(bindings),
        permits_(permits),
        operations_(operations),
        peers_(peers),
        matchers_(matchers),
        unexpected_(unexpected),
        receives_(receives) {}

  // Returns the receive to submit, or null if it has taken the message that it claimed.
  Result<Op*> Receive(const Buffers& into, const ReceiveOptions& options);

  Status CheckPeek(const PeekOptions& options) const;
  // Returns nothing if no such message has come.
  std::optional<MessageInfo> Peek(const PeekOptions& options);
  Status Discard(Claim claim);

 private:
  Unexpected* FindMessage(Peer from, std::optional<uint64_t> tag, uint64_t ignore);
  // The table's own handle for a peer, or `peer` itself if the table has none.
  Peer OwnHandle(Peer peer);

  const uint32_t receive_places_;
  const CloseState& close_state_;
  const Bindings& bindings_;
  const Permits& permits_;
  Operations& operations_;
  Peers& peers_;
  Matchers& matchers_;
  UnexpectedMessages& unexpected_;
  Receives& receives_;
};

}  // namespace weft
