// What endpoints, the service and peers ask of the Copier.
#include <atomic>

#include "dataplane/gateway/bulk/copier.h"

namespace weft::gateway {

PeerGateway* Copier::Admit(Uplink& uplink, CommandId id, RouteId route) {
  if (!uplink.AcceptCommand()) return nullptr;
  if (const Route* found = uplink.routes().Find(route)) return &found->peer;
  uplink.FinishCommand(id, ErrorCode::kTryAgain);
  return nullptr;
}

void Copier::Pull(Uplink& uplink, const CopyCommand& command) {
  SubmitCommand(Job::Kind::kPull, uplink, command);
}

void Copier::Push(Uplink& uplink, const CopyCommand& command) {
  SubmitCommand(Job::Kind::kPush, uplink, command);
}

void Copier::SubmitCommand(Job::Kind kind, Uplink& uplink, const CopyCommand& command) {
  PeerGateway* peer = Admit(uplink, command.id, command.route);
  if (peer == nullptr) return;
  if (command.remote_endpoint == kPushSource ||
      (kind == Job::Kind::kPush && command.remote_endpoint != 0 &&
       !IsGrantKey(command.remote_key))) {
    return uplink.FinishCommand(command.id, ErrorCode::kInvalidKey);
  }
  Start(Add({.kind = kind,
             .peer = peer,
             .uplink = &uplink,
             .request = command.id,
             .local_key = command.local_key,
             .local_offset = command.local_offset,
             .remote = {.name = {command.remote_endpoint, command.remote_key},
                        .offset = command.remote_offset,
                        .length = command.length}}));
}

void Copier::Write(Uplink& uplink, const WriteCommand& command, ConstBytes bytes) {
  PeerGateway* peer = Admit(uplink, command.id, command.route);
  if (peer == nullptr) return;
  const RequestId id = Add({.kind = Job::Kind::kWrite,
                            .started = true,
                            .peer = peer,
                            .uplink = &uplink,
                            .request = command.id});
  const WriteMessage message{.request = id,
                             .grantor = command.remote_endpoint,
                             .key = command.remote_key,
                             .offset = command.remote_offset,
                             .length = bytes.size()};
  if (!peer->Send(uplink.id(), AsBytes(message), bytes)) return Finish(id, ErrorCode::kTryAgain);
  uplink.stats.bytes_sent += bytes.size();
}

void Copier::Cancel(Instant now, Uplink& uplink, CommandId id) {
  Cancel(now, FindRequest(&uplink, id));
}

void Copier::Fence(Uplink& uplink, CommandId id) {
  if (!uplink.AcceptCommand()) return;
  if (!lender_.has_leases() && !reader_.has_pulls())
    return uplink.FinishCommand(id, ErrorCode::kOk);
  const EndpointId endpoint = uplink.id();
  const Pending pending =
      WhenReleased([this, endpoint, id] { FinishCommand(endpoint, id, ErrorCode::kOk); });
  lender_.RecallWithdrawn(endpoint, pending);
  for (const RequestId push : JobsWhere([&](const Job& job) { return job.grantor == endpoint; })) {
    const ErrorCode error = CheckDestination(push);
    if (error != ErrorCode::kOk) Abort(push, error);
  }
  reader_.AwaitCancelled(endpoint, pending);
}

void Copier::FinishCommand(EndpointId endpoint, CommandId id, ErrorCode error) {
  if (Uplink* uplink = uplinks_.FindAny(endpoint)) uplink->FinishCommand(id, error);
}

void Copier::Retire(const Uplink& uplink) {
  if (jobs_.empty()) return;
  for (const RequestId id : JobsWhere([&](const Job& job) { return job.uplink == &uplink; })) {
    Abort(id, ErrorCode::kCancelled);
  }
  for (const RequestId id : JobsWhere([&](const Job& job) { return job.grantor == uplink.id(); })) {
    Abort(id, ErrorCode::kPeerGone);
  }
}

RequestId Copier::Transfer(PeerGateway& peer, const RegionCopy& copy, Done done) {
  const bool pulls = copy.direction == RegionCopy::Direction::kPull;
  return SubmitForService({.kind = pulls ? Job::Kind::kPull : Job::Kind::kPush,
                           .origin = Job::Origin::kService,
                           .is_transfer = true,
                           .peer = &peer,
                           .local_key = copy.local_key,
                           .local_offset = copy.local_offset,
                           .remote = {.name = {kRegionSource, copy.remote_key},
                                      .offset = copy.remote_offset,
                                      .length = copy.length}},
                          std::move(done));
}

RequestId Copier::Ping(PeerGateway& peer, Done done) {
  return SubmitForService(
      {.kind = Job::Kind::kPing, .origin = Job::Origin::kService, .peer = &peer}, std::move(done));
}

RequestId Copier::SubmitForService(const Job& job, Done done) {
  const RequestId id = Add(job);
  callbacks_[id] = std::move(done);
  job.peer->Hold();
  if (job.peer->up()) Start(id);
  return id;
}

void Copier::OnPush(PeerGateway& peer, const PushMessage& message) {
  Start(Add({.origin = Job::Origin::kPeer,
             .is_transfer = message.is_transfer != 0,
             .peer = &peer,
             .request = message.request,
             .grantor = message.grantor,
             .local_key = message.key,
             .local_offset = message.offset,
             .remote = {.name = {kPushSource, message.request}, .length = message.length}}));
}

void Copier::OnCancel(const PeerGateway& peer, const CancelMessage& message) {
  if (const RequestId id = FindRequest(&peer, message.request)) Abort(id, ErrorCode::kCancelled);
}

void Copier::OnPing(PeerGateway& peer, const PingMessage& message) {
  Answer(peer, message.request, ErrorCode::kOk);
}

void Copier::OnPulled(const PeerGateway& peer, const PulledMessage& message) {
  Count(peer, regions_.ForReading(peer.fabric().id, message.key, message.offset, message.length),
        Operation::kRead, message.length);
}

void Copier::OnWrite(PeerGateway& peer, const WriteMessage& message, ConstBytes bytes) {
  const Memory to = targets_.Resolve(
      peer, {message.grantor, message.key, message.offset, bytes.size()}, Access::kWrite);
  // A program that watches its region must not see this write before an earlier one.
  std::atomic_thread_fence(std::memory_order_release);
  const auto write = [&] { CopyBytes(to.data, bytes.data(), bytes.size()); };
  const ErrorCode error = to.ok() ? regions_.Touch(to, write) : to.error;
  if (error == ErrorCode::kOk) targets_.CountReceived(peer, message.grantor, bytes.size());
  targets_.CountRefusal(peer, message.request, message.grantor, error);
  Answer(peer, message.request, error);
}

void Copier::OnResult(const PeerGateway& peer, const ResultMessage& message) {
  const Job* job = Find(message.request);
  if (job != nullptr && job->peer == &peer && job->kind != Job::Kind::kPull) {
    Finish(message.request, Vetted(message.error));
  }
}

}  // namespace weft::gateway
