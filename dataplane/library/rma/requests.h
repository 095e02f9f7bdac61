#pragma once

#include <vector>

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/reports.h"
#include "dataplane/library/core/send_backlog.h"

namespace weft {

Status FaultStatus(Fault fault);

// Sends requests to peers' libraries and takes their answers. A request is an access to the peer's
// registrations, or a notice of an access that has taken effect elsewhere.
class Requests {
 public:
  Requests(const Operations& operations, Peers& peers, Reports& reports, SendBacklog& backlog,
           Endings& endings)
      : operations_(operations),
        peers_(peers),
        reports_(reports),
        backlog_(backlog),
        endings_(endings) {}

  // The request goes now, or waits in the peer's list.
  void Start(PeerState& peer, Op& op);
  // Tries the first request of that list. False if it must go on waiting.
  bool SendFirst(PeerState& peer);
  void OnDone(PeerState& peer, const Reply& reply, ConstBytes tail);

 private:
  const Operations& operations_;
  Peers& peers_;
  Reports& reports_;
  SendBacklog& backlog_;
  Endings& endings_;
  std::vector<std::byte> record_;  // What follows a Request is put together here.
};

}  // namespace weft
