#include "dataplane/library/core/ordering.h"

namespace weft {
namespace {

// Whether it takes effect outside the order of its channel's records.
bool IsOutOfOrder(const Op& op) {
  return op.operation != Operation::kSend &&
         (op.way() != OpRma::Way::kPeer || op.payload.length > kMaxOrderedBytes);
}

}  // namespace

bool Ordering::Admit(Op& op) {
  OrderScope* node = op.order.node;
  if (node != nullptr) node->on_regions.PushBack(op);
  OrderScope& scope = *ScopeOf(op);
  if (scope.held.empty() && !MustWait(op, scope)) {
    MarkRunning(op, scope);
    return true;
  }
  scope.held.PushBack(op);
  holding_.Include(scope);
  if (op.options.fence && node != nullptr) ++node->held_fences;
  ++hazards_;
  return false;
}

OrderScope* Ordering::ScopeOf(const Op& op) const {
  if (op.peer == kAnyPeer) return op.order.node;
  PeerState* peer = peers_.Find(op.peer);
  return peer != nullptr ? &peer->scope : nullptr;
}

bool Ordering::MustWait(const Op& op, const OrderScope& scope) const {
  const OrderScope* node = op.order.node;
  if (op.options.fence) {
    if (scope.running != 0) return true;
  } else if (!ordered_) {
    if (node == nullptr || node->held_fences == 0) return false;
  } else if ((IsOutOfOrder(op) ? scope.running_rma : scope.running_out_of_order) != 0) {
    return true;
  }
  // What is in order with a peer is also in order with the regions of that peer's node.
  if (node == nullptr) {
    const auto found = nodes_.find(peers_.Find(op.peer)->address.gateway);
    if (found == nodes_.end()) return false;
    node = &found->second;
  }
  return !node->on_regions.empty() && node->on_regions.first()->serial < op.serial;
}

void Ordering::MarkRunning(Op& op, OrderScope& scope) {
  op.order.running = true;
  ++scope.running;
  if (op.operation == Operation::kSend) return;
  op.order.out_of_order = IsOutOfOrder(op);
  scope.running_out_of_order += op.order.out_of_order ? 1 : 0;
  ++scope.running_rma;
  ++hazards_;
}

void Ordering::Unhold(Op& op, OrderScope& scope) {
  scope.held.Remove(op);
  if (scope.held.empty()) holding_.Remove(scope);
  if (op.options.fence && op.order.node != nullptr) --op.order.node->held_fences;
  op.Restart();
  --hazards_;
}

void Ordering::LeaveNode(Op& op) {
  OrderScope* node = std::exchange(op.order.node, nullptr);
  if (node == nullptr) return;
  node->on_regions.Exclude(op);
  --node->unfinished;
  if (!holding_.empty()) chores_.Add();
}

void Ordering::Leave(Op& op) {
  const bool rma = op.order.running && op.operation != Operation::kSend;
  if (OrderScope* scope = op.order.running ? ScopeOf(op) : nullptr) {
    --scope->running;
    scope->running_rma -= rma ? 1 : 0;
    scope->running_out_of_order -= op.order.out_of_order ? 1 : 0;
  }
  hazards_ -= rma ? 1 : 0;
  LeaveNode(op);
  if (!holding_.empty()) chores_.Add();
}

}  // namespace weft
