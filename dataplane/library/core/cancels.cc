#include "dataplane/library/core/cancels.h"

#include <string>
#include <string_view>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

bool HasBegun(const Op& op) { return op.has_left() || op.is_notice(); }

// Whether the peer may hold an envelope or a request of it, and has not told us of its own half.
bool HasUnknownHalf(const Op& op) {
  return op.exchange.other_half == 0 && op.outbound() && op.way() == OpRma::Way::kPeer &&
         (op.stage == Op::Stage::kAnnounced || op.stage == Op::Stage::kMoving);
}

std::string_view DescribeCancel(const Op& op) {
  if (op.is_notice()) return "the program cancelled it after it had taken effect";
  if (!op.has_left() || op.operation == Operation::kRead) return "the program cancelled it";
  if (op.operation == Operation::kReceive) return "the program cancelled it, and lost the message";
  return "the program cancelled it after it had begun, so its outcome is unknown";
}

}  // namespace

Status Cancels::Cancel(uint64_t context, const CancelOptions& options) {
  WEFT_ASSIGN_OR_RETURN(Op* const op, Choose(context));
  const bool multi = op->multi;
  const bool has_messages = op->operation == Operation::kReceive &&
                            (HasBegun(*op) || op->multi_receive.unfinished_messages != 0);
  const bool spare = options.spare_begun || (options.spare_matched && has_messages &&
                                             !std::exchange(op->outcome.spared, true));
  if (spare && HasBegun(*op)) {
    return {ErrorCode::kBusy,
            Concat("the operation with context ", context, " has begun, and was spared")};
  }
  // A multi-receive that has left the matcher ends with the last of its messages.
  if (!multi || !HasBegun(*op)) Abort(*op);
  if (!multi || !has_messages || spare) return {};
  operations_.ForEach([&](Op& message) {
    if (message.multi_receive.parent == op) Abort(message);
  });
  return {};
}

Result<Op*> Cancels::Choose(uint64_t context) const {
  const auto rank = [](const Op& op) { return std::pair(HasBegun(op), op.serial); };
  Op* chosen = nullptr;
  bool any_ending = false;
  operations_.ForEach([&](Op& op) {
    const bool unheard = op.served() || op.outcome.silent || (op.options.inject && !op.report);
    if (op.context != context || unheard) return;
    any_ending |= op.failed();
    // A multi-receive stands for its messages, even once it has been cancelled itself.
    Op& whole = op.multi_receive.parent != nullptr ? *op.multi_receive.parent : op;
    if (op.failed() || (op.multi && HasBegun(op))) return;
    if (chosen == nullptr || rank(whole) < rank(*chosen)) chosen = &whole;
  });
  if (chosen != nullptr) return chosen;
  if (any_ending) {
    return Status(ErrorCode::kBusy,
                  Concat("the operation with context ", context, " is ending already"));
  }
  return Status(ErrorCode::kNotFound, Concat("no unfinished operation has the context ", context));
}

void Cancels::Abort(Op& op) {
  if (op.failed()) return;
  if (HasUnknownHalf(op)) {
    backlog_.SendReply(*peers_.Find(op.peer), RecordKind::kAbort, {0, op.id, op.tag});
  }
  endings_.Fail(op, {ErrorCode::kCancelled, std::string(DescribeCancel(op))}, Endings::Tell::kPeer);
}

}  // namespace weft
