#include "dataplane/gateway/bulk/pulls_by_sends.h"

namespace weft::gateway {

bool PullsBySends::Start(Copy& pull, const CheckedRange& /*destination*/) {
  if (!pull.peer->StartPull(pull.id(), pull.remote)) return false;
  pull.method = this;
  return true;
}

// Only the poller writes the destination, so it is safe as soon as the pull has left the table.
void PullsBySends::Abort(const Copy& pull, const Pending& /*pending*/) {
  confirming_.erase(pull.id());
  if (pull.peer->up()) pull.peer->CancelPull(pull.id());
}

uint64_t PullsBySends::AllowPull(Instant now, RequestId id, uint64_t wanted, uint64_t rest) {
  const Copy* pull = copies_.Find(id);
  return pull == nullptr ? wanted : pacer_.Allow(now, AsPacedPull(*pull), wanted, rest);
}

ErrorCode PullsBySends::OnPullData(RequestId id, const PullData& data) {
  const Copy* pull = copies_.Find(id);
  if (pull == nullptr) return ErrorCode::kCancelled;
  const CheckedRange to = ranges_.LocalRange(*pull);
  pacer_.OnSettled(id, data.size);
  return to.ok() ? regions_.Touch(to, [&] { data.CopyTo(to.data); }) : to.error;
}

void PullsBySends::OnPullDone(RequestId id, ErrorCode error) {
  const Copy* pull = copies_.Find(id);
  if (pull == nullptr) return;
  // The source reads each burst just after it checks the grant, which may have expired in between.
  // So the bytes count only if an empty pull then finds the grant still valid.
  const bool unconfirmed = pull->reads_grant() && pull->length() != 0 && confirming_.erase(id) == 0;
  if (unconfirmed && error == ErrorCode::kOk) {
    if (pull->peer->StartPull(id, {pull->remote.name, pull->remote.offset, 0})) {
      confirming_.insert(id);
      return;
    }
    error = ErrorCode::kTryAgain;
  }
  owner_.OnPullEnded(id, VettedResult(error));
}

}  // namespace weft::gateway
