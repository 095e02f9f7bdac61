#pragma once

#include <cstdint>

#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/reports.h"
#include "dataplane/library/core/send_backlog.h"
#include "weft/event.h"

namespace weft {

// An endpoint's one connection: the handshake that joins it to another by way of a listener, and
// the news of its end. Its calls mean what those of weft::Endpoint say.
//
//   client -kConnect-> listener -kQueued-> client <-kAccepted- server <-kConfirmed- client
class Connector {
 public:
  Connector(const EndpointSettings& settings, const CloseState& close_state,
            const Bindings& bindings, Peers& peers, Reports& reports, SendBacklog& backlog)
      : settings_(settings),
        close_state_(close_state),
        bindings_(bindings),
        peers_(peers),
        reports_(reports),
        backlog_(backlog) {}

  Status Listen();
  Status Connect(const Address& listener, ConstBytes data);
  Status Accept(const ConnectionRequest& request, ConstBytes data);
  Status Reject(const ConnectionRequest& request, ConstBytes data);

  // Whether this is the other end of the connection, or of the attempt to make one.
  bool Involves(const PeerState& peer) const { return peer.handle == connection_.peer; }
  void OnRecord(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes data);
  // That peer is out of reach, or gone.
  void OnTrouble(PeerState& peer, const Status& cause);
  void Tick(Instant now) {
    if (now >= connection_.give_up) End(connection_.listener_lost);
  }
  Instant next_deadline() const { return connection_.give_up; }

 private:
  enum class State : uint8_t { kNone, kListening, kConnecting, kAccepting, kConnected, kEnded };
  struct Connection {
    State state = State::kNone;
    Peer peer;
    uint64_t number = 0;
    bool queued = false;       // The listener has the request.
    Instant give_up = kNever;  // It is set once that listener has gone.
    Status listener_lost;
  };

  Status CheckConnectable(ConstBytes data, State wanted) const;
  Status Call(const Address& address, RecordKind kind, uint64_t number, ConstBytes data);
  void OnRequest(PeerState& peer, uint64_t number, ConstBytes data);
  void End(const Status& cause, ConstBytes data = {});

  const EndpointSettings& settings_;
  const CloseState& close_state_;
  const Bindings& bindings_;
  Peers& peers_;
  Reports& reports_;
  SendBacklog& backlog_;
  Connection connection_;
};

}  // namespace weft
