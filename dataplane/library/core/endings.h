#pragma once

#include <cstdint>
#include <string_view>

#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/ordering.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/reports.h"
#include "dataplane/library/core/send_backlog.h"
#include "dataplane/library/core/stall_watch.h"
#include "dataplane/library/mover/gateway_atomics.h"
#include "dataplane/library/mover/gateway_copies.h"

namespace weft {

// Holds the receives that wait for a message.
class PostedReceives {
 public:
  virtual void Remove(Op& receive) = 0;

 protected:
  ~PostedReceives() = default;
};

// Takes the place of Reports for an operation that we serve. `peer` is null if it is long gone.
class ServedReports {
 public:
  virtual void ReportEnd(Op& op, PeerState* peer) = 0;

 protected:
  ~ServedReports() = default;
};

// The one way in which operations end. An operation that has succeeded or failed *completes*, and
// is reported, only once no peer and no gateway can touch its memory any more.
//
// Each of these calls may free the operation.
class Endings {
 public:
  // All that can hold an operation, or must hear of its end. None of them calls back.
  struct Holders {
    Operations& operations;
    Peers& peers;
    Ordering& ordering;
    SendBacklog& backlog;
    PostedReceives& posted;
    GatewayCopies& copies;
    GatewayAtomics& atomics;
  };
  // Whether the operation's other half is told that it has failed.
  enum class Tell : bool { kNobody, kPeer };

  Endings(std::string_view endpoint_name, Holders holders, Reports& reports,
          ServedReports& served_reports, StallWatch& stalls, Chores& chores)
      : endpoint_name_(endpoint_name),
        holders_(holders),
        reports_(reports),
        served_reports_(served_reports),
        stalls_(stalls),
        chores_(chores) {}

  // The operation must be in no list.
  void Succeed(Op& op) {
    op.AwaitEnd();
    CompleteIfFree(op);
  }
  // The operation's last record has gone. It succeeds at the level that the program asked for.
  void SucceedOnceSent(PeerState& peer, Op& op);
  // Ends those that the peer's channel has now transmitted, and returns their number.
  size_t EndTransmitted(PeerState& peer);

  // Works at any stage. Only the first failure counts.
  void Fail(Op& op, const Status& cause, Tell tell = Tell::kNobody);
  // Ends an operation that has not begun, and reports nothing.
  void Withdraw(Op& op);

  // Call this when something has stopped referring to the operation.
  // NOLINTNEXTLINE(misc-no-recursion): a message ends its multi-receive, which has no parent.
  void CompleteIfFree(Op& op) {
    const bool free = op.payload.loans == 0 && op.payload.commands == 0 &&
                      op.multi_receive.unfinished_messages == 0 && !op.exchange.awaits_done;
    if (op.stage == Op::Stage::kEnding && free) Complete(op);
  }

 private:
  Status Describe(const Op& op, const PeerState* peer, const Status& cause) const;
  void Unlist(Op& op, PeerState* peer);
  void Complete(Op& op);

  const std::string_view endpoint_name_;
  const Holders holders_;
  Reports& reports_;
  ServedReports& served_reports_;
  StallWatch& stalls_;
  Chores& chores_;
};

}  // namespace weft
