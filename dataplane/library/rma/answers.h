#pragma once

#include <vector>

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/reports.h"
#include "dataplane/library/core/send_backlog.h"

namespace weft {

// The operation in whose queue a served one with data makes its entry.
constexpr Operation NotifiedAs(Operation served) {
  return served == Operation::kRemoteRead ? Operation::kRemoteRead : Operation::kRemoteWrite;
}

// Reports a served request to the program, and answers the peer that made it.
//
// No entry is ever dropped, so an endpoint whose queue for notifications is full is *crowded*, and
// has its peers refuse their programs' next notifications. Those that they have accepted still
// come, as they would otherwise hold up the reads behind them.
class Answers final : public ServedReports {
 public:
  Answers(const CloseState& close_state, const Bindings& bindings, Peers& peers, Reports& reports,
          SendBacklog& backlog)
      : close_state_(close_state),
        bindings_(bindings),
        peers_(peers),
        reports_(reports),
        backlog_(backlog) {}

  void ReportEnd(Op& op, PeerState* peer) override;
  // Tells a peer that was asked to stop its notifications when there is room again.
  void AnnounceRoom(PeerState& peer);

 private:
  void TellProgram(const Op& op, PeerState* peer);
  bool IsCrowded(Operation served) const;
  void AdvanceRegistrationsCounters(const Op& op);

  const CloseState& close_state_;
  const Bindings& bindings_;
  Peers& peers_;
  Reports& reports_;
  SendBacklog& backlog_;
  std::vector<const Counter*> advanced_;  // A request advances each counter only once.
};

}  // namespace weft
