#include "dataplane/gateway/bulk/copier.h"

#include <algorithm>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// How long a cancelled push or write waits to hear that the peer has stopped writing. Our own
// memory is released at once, so a peer that is cut off holds nobody up for longer.
constexpr Duration kCancelPatience = std::chrono::milliseconds(100);

// What an error that a peer may report means. Empty for any other.
std::string_view Meaning(ErrorCode error) {
  switch (error) {
    case ErrorCode::kTryAgain:
      return "the connection broke, or the region's owner has yet to re-attach";
    case ErrorCode::kCancelled:
      return "it was cancelled";
    case ErrorCode::kInvalidKey:
      return "a region was deleted, or its key has changed";
    case ErrorCode::kOutOfRange:
      return "the range lies outside a region";
    case ErrorCode::kPermissionDenied:
      return "the destination's key only reads";
    case ErrorCode::kDataLoss:
      return "a region has lost its memory, or another writer has begun to fill it";
    case ErrorCode::kPeerGone:
      return "the source's endpoint is gone";
    case ErrorCode::kResourceExhausted:
      return "a gateway has no address space left for an endpoint's staging area";
    default:
      return {};
  }
}

}  // namespace

ErrorCode Copier::Vetted(ErrorCode error) {
  return error == ErrorCode::kOk || !Meaning(error).empty() ? error : ErrorCode::kProtocolError;
}

void Copier::Answer(PeerGateway& peer, RequestId job, ErrorCode error) {
  peer.SendSurely(AsBytes(ResultMessage{.error = error, .request = job}));
}

RequestId Copier::Add(const Job& job) {
  const RequestId id = ++last_job_;
  jobs_.emplace(id, job).first->second.remote.name[2] = id;
  if (job.requester() != nullptr) by_request_[{job.requester(), job.request}] = id;
  job.peer->AwaitAnswer();
  return id;
}

void Copier::Start(RequestId id) {
  if (const ErrorCode error = Launch(id, *Find(id)); error != ErrorCode::kOk) Finish(id, error);
}

ErrorCode Copier::Launch(RequestId id, Job& job) {
  job.started = true;
  PeerGateway& peer = *job.peer;
  if (job.kind == Job::Kind::kPing) {
    job.sent_at = Now();
    peer.SendSurely(AsBytes(PingMessage{.request = id}));
    return ErrorCode::kOk;
  }
  const Memory local = LocalMemory(job, 0, job.remote.length);
  if (!local.ok()) return local.error;
  job.share = PayerOf(job, local);

  bool accepted = true;
  if (job.kind == Job::Kind::kPush) {
    const PushMessage message{.is_transfer = static_cast<uint8_t>(job.is_transfer),
                              .request = id,
                              .grantor = job.remote.name[0],
                              .key = job.remote.name[1],
                              .offset = job.remote.offset,
                              .length = job.remote.length};
    const EndpointId owner = job.uplink == nullptr ? PeerGateway::kGateway : job.uplink->id();
    accepted = peer.Send(owner, AsBytes(message));
  } else if (peer.is_local()) {
    QueueLocalPull(id, job.share);
  } else if (peer.reads() != nullptr && job.remote.length >= Reader::kLeastBytes) {
    const Uplink* owner = job.grantor == 0 ? job.uplink : uplinks_.FindAny(job.grantor);
    accepted = reader_.Start(id, peer, job.remote, ExposureOf(local, owner));
  } else {
    accepted = peer.StartPull(id, job.remote);
  }
  return accepted ? ErrorCode::kOk : ErrorCode::kTryAgain;
}

void Copier::Cancel(Instant now, RequestId id) {
  Job* job = Find(id);
  if (job == nullptr || job->cancelled) return;
  if (!job->started || job->kind == Job::Kind::kPull || job->kind == Job::Kind::kPing) {
    return Abort(id, ErrorCode::kCancelled);
  }
  job->cancelled = true;
  job->peer->SendSurely(AsBytes(CancelMessage{.request = id}));
  cancel_deadlines_.emplace_back(now + kCancelPatience, id);
}

void Copier::Abort(RequestId id, ErrorCode error) {
  const Job& job = *Find(id);
  if (job.started && job.peer->up()) {
    if (job.kind == Job::Kind::kPull && !job.peer->is_local()) job.peer->CancelPull(id);
    if (job.kind == Job::Kind::kPush && !job.cancelled) {
      job.peer->SendSurely(AsBytes(CancelMessage{.request = id}));
    }
  }
  Finish(id, error);
}

void Copier::FailAll(const Status& cause) {
  for (const RequestId id : JobsWhere([](const Job& /*job*/) { return true; })) {
    Finish(id, ErrorCode::kTryAgain, cause);
  }
}

void Copier::Finish(RequestId id, ErrorCode error, const Status& cause) {
  const Job job = std::move(jobs_.extract(id).mapped());
  pacer_.OnEnded(id);
  if (FindRequest(job.requester(), job.request) == id) {
    by_request_.erase({job.requester(), job.request});
  }
  job.peer->StopAwaitingAnswer();
  if (error == ErrorCode::kOk && job.is_transfer) {
    const bool pulled = job.kind == Job::Kind::kPull;
    Count(*job.peer, LocalMemory(job, 0, 0), pulled ? Operation::kWrite : Operation::kRead,
          job.remote.length);
    if (pulled && job.origin == Job::Origin::kService) {
      job.peer->SendSurely(AsBytes(PulledMessage{
          .key = job.remote.name[1], .offset = job.remote.offset, .length = job.remote.length}));
    }
  }
  Report(id, job, job.cancelled && error != ErrorCode::kOk ? ErrorCode::kCancelled : error, cause);
}

void Copier::Report(RequestId id, const Job& job, ErrorCode error, const Status& cause) {
  PeerGateway& peer = *job.peer;
  const bool may_be_read =
      reader_.Has(id) || (job.kind == Job::Kind::kPush && lender_.has_leases());
  if (job.origin == Job::Origin::kPeer) {
    CountPush(job, error);
    if (!may_be_read) return Answer(peer, job.request, error);
    return ReportAfterReads(id, job,
                            [this, fabric = peer.fabric().id, address = peer.address(),
                             route = peer.route_id(), request = job.request, error] {
                              PeerGateway* asker = peers_.Find(fabric, address);
                              if (asker != nullptr && asker->route_id() == route)
                                Answer(*asker, request, error);
                            });
  }
  if (job.origin == Job::Origin::kEndpoint) {
    if (error == ErrorCode::kOk && job.kind == Job::Kind::kPull) {
      job.uplink->stats.bytes_received += job.remote.length;
    }
    if (!may_be_read) return job.uplink->FinishCommand(job.request, error);
    return ReportAfterReads(id, job,
                            [this, endpoint = job.uplink->id(), command = job.request, error] {
                              FinishCommand(endpoint, command, error);
                            });
  }
  Status status = cause;
  if (status.ok() && error != ErrorCode::kOk) {
    const std::string_view meaning = Meaning(error);
    status =
        Status(error, Concat("copying with gateway ", peer.address().ToString(),
                             " failed: ", meaning.empty() ? "it broke the protocol" : meaning));
  }
  const PingReply reply{.round_trip = Now() - job.sent_at,
                        .transport = peer.transport(),
                        .mtu = peer.mtu(),
                        .fallback = peer.fallback()};
  peer.Release();
  ReportAfterReads(id, job,
                   [this, id, status, reply] { callbacks_.extract(id).mapped()(status, reply); });
}

void Copier::ReportAfterReads(RequestId id, const Job& job, std::function<void()> report) {
  const Pending pending = WhenReleased(std::move(report));
  if (reader_.Has(id)) reader_.Cancel(id, pending);
  if (job.kind == Job::Kind::kPush) lender_.RecallPush(id, pending);
}

Copier::Job* Copier::Find(RequestId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

RequestId Copier::FindRequest(const void* requester, uint64_t request) const {
  const auto found = by_request_.find(Request(requester, request));
  return found == by_request_.end() ? 0 : found->second;
}

std::vector<RequestId> Copier::JobsWhere(const std::function<bool(const Job&)>& matches) const {
  std::vector<RequestId> ids;
  for (const auto& [id, job] : jobs_) {
    if (matches(job)) ids.push_back(id);
  }
  std::sort(ids.begin(), ids.end());
  return ids;
}

void Copier::OnRouteUp(const PeerGateway& peer) {
  if (!peer.awaits_answers()) return;
  for (const RequestId id : JobsWhere([&](const Job& job) { return job.peer == &peer; })) Start(id);
}

void Copier::OnRouteDown(const PeerGateway& peer) { OnRouteFailed(peer, {}); }

void Copier::OnRouteFailed(const PeerGateway& peer, const Status& cause) {
  if (!peer.awaits_answers()) return;
  for (const RequestId id : JobsWhere([&](const Job& job) { return job.peer == &peer; })) {
    Finish(id, ErrorCode::kTryAgain, cause);
  }
}

size_t Copier::Poll(Instant now) {
  size_t work = 0;
  for (; !cancel_deadlines_.empty(); cancel_deadlines_.pop_front()) {
    const auto [deadline, id] = cancel_deadlines_.front();
    if (Find(id) == nullptr) continue;
    if (deadline > now) break;
    Finish(id, ErrorCode::kCancelled);
    ++work;
  }
  return work;
}

Instant Copier::NextDeadline() const {
  return cancel_deadlines_.empty() ? kNever : cancel_deadlines_.front().first;
}

void Copier::Count(const PeerGateway& peer, const Memory& memory, Operation operation,
                   uint64_t bytes) {
  if (!memory.ok()) return;
  TransferStats& stats =
      counts_[{peer.fabric().id, memory.region->config.domain, operation, peer.transport()}];
  stats.fabric = peer.fabric().name;
  stats.bytes += bytes;
  ++stats.operations;
}

void Copier::CountPush(const Job& job, ErrorCode error) {
  if (error == ErrorCode::kOk)
    return targets_.CountReceived(*job.peer, job.grantor, job.remote.length);
  // The fault may have been the source's, which is no refusal of ours.
  targets_.CountRefusal(*job.peer, job.request, job.grantor,
                        LocalMemory(job, 0, job.remote.length).error);
}

void Copier::ForgetCounts(FabricId fabric) {
  std::erase_if(counts_, [&](const auto& entry) { return std::get<0>(entry.first) == fabric; });
}

std::vector<TransferStats> Copier::transfer_stats() const {
  std::vector<TransferStats> all;
  for (const auto& [key, counts] : counts_) {
    TransferStats& stats = all.emplace_back(counts);
    std::tie(std::ignore, stats.domain, stats.operation, stats.transport) = key;
  }
  return all;
}

}  // namespace weft::gateway
