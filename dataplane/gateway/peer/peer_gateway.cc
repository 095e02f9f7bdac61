#include "dataplane/gateway/peer/peer_gateway.h"

#include "dataplane/base/text.h"

namespace weft::gateway {

const ReadAccess PeerGateway::kNoReads;

void PeerGateway::SendSurely(ConstBytes head, ConstBytes body) {
  if (!up()) return;
  MarkDue();
  if (session_ == nullptr || !session_->TrySend(head, {&body, 1})) backlog_->PushSurely(head, body);
}

bool PeerGateway::flushed() const {
  return !up() ||
         (backlog_->empty() && (session_ == nullptr || session_->connection().all_acknowledged()));
}

void PeerGateway::Fail(Instant now, ErrorCode code, const std::string& problem) {
  MarkDue();
  observer_.OnRouteFailed(now, *this,
                          {code, Concat("gateway ", address().ToString(), " ", problem)});
}

void PeerGateway::SetRoute(RouteId id, Transport transport, Backlog& backlog, Session* session) {
  route_id_ = id;
  transport_ = transport;
  backlog_ = &backlog;
  session_ = session;
}

void PeerGateway::ClearRoute() {
  route_id_ = 0;
  backlog_ = nullptr;
  session_ = nullptr;
}

}  // namespace weft::gateway
