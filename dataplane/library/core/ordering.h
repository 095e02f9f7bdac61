#pragma once

#include <cstdint>
#include <map>

#include "dataplane/library/core/op.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/wait/chores.h"

namespace weft {

// Decides when a send, a read, a write or an atomic may start. Order is kept here, at the
// initiator, so it holds on any link. It starts nothing itself.
class Ordering {
 public:
  // On an `ordered` endpoint, operations take effect in order even without fences.
  Ordering(const Peers& peers, Chores& chores, bool ordered)
      : peers_(peers), chores_(chores), ordered_(ordered) {}

  // How many operations a quick path would have to pass: those that are held, and the reads,
  // writes and atomics that run.
  uint32_t hazards() const { return hazards_; }

  // The scope of the regions that this gateway holds.
  OrderScope& OfNode(const IpPort& gateway) { return nodes_[gateway]; }
  static void JoinNode(Op& op, OrderScope& node) {
    op.order.node = &node;
    ++node.unfinished;
  }

  // True if the operation is to start now. Otherwise it is held.
  bool Admit(Op& op);
  // Calls start(op) for each held operation whose turn has come.
  template <typename Start>
  void StartHeld(Start start);
  // The operation has failed while it was held.
  void Unhold(Op& op) { Unhold(op, *ScopeOf(op)); }
  // The operation has taken effect on its region, though it has yet to end.
  void LeaveNode(Op& op);
  // The operation has ended.
  void Leave(Op& op);

 private:
  OrderScope* ScopeOf(const Op& op) const;
  bool MustWait(const Op& op, const OrderScope& scope) const;
  void MarkRunning(Op& op, OrderScope& scope);
  void Unhold(Op& op, OrderScope& scope);

  uint32_t hazards_ = 0;
  const Peers& peers_;
  Chores& chores_;
  const bool ordered_;
  std::map<IpPort, OrderScope> nodes_;
  List<OrderScope, &OrderScope::links> holding_;  // The scopes that have held operations.
};

template <typename Start>
void Ordering::StartHeld(Start start) {
  // Starting an operation unholds no other, so `next` stays in the list.
  for (OrderScope *scope = holding_.first(), *next = nullptr; scope != nullptr; scope = next) {
    next = decltype(holding_)::Next(*scope);
    for (Op* op = nullptr; (op = scope->held.first()) && !MustWait(*op, *scope);) {
      Unhold(*op, *scope);
      MarkRunning(*op, *scope);
      start(*op);
    }
  }
}

}  // namespace weft
