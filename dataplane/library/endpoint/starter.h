#pragma once

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/ordering.h"
#include "dataplane/library/messages/receives.h"
#include "dataplane/library/messages/rendezvous.h"
#include "dataplane/library/messages/sends.h"
#include "dataplane/library/rma/answers.h"
#include "dataplane/library/rma/region_operations.h"
#include "dataplane/library/rma/requests.h"

namespace weft {

// Hands each of the program's operations to the part that carries it out, once its order allows,
// and gives each peer with a backlog its turn. A new kind of operation is routed here.
class Starter {
 public:
  struct Workers {
    Sends& sends;
    Receives& receives;
    Rendezvous& rendezvous;
    Requests& requests;
    RegionOperations& region_operations;
    Answers& answers;
  };

  Starter(const Peers& peers, Ordering& ordering, SendBacklog& backlog, Endings& endings,
          RegionFinder& regions, Workers workers)
      : peers_(peers),
        ordering_(ordering),
        backlog_(backlog),
        endings_(endings),
        regions_(regions),
        workers_(workers) {}

  // The operation starts now, or is held behind a fence.
  void Admit(Op& op);
  void StartHeld();

  // Sends what the peer's channel now takes of its backlog. Returns the work done.
  size_t TakeTurn(PeerState& peer);

 private:
  void Start(Op& op);
  void StartRma(Op& op);

  const Peers& peers_;
  Ordering& ordering_;
  SendBacklog& backlog_;
  Endings& endings_;
  RegionFinder& regions_;
  const Workers workers_;
};

}  // namespace weft
