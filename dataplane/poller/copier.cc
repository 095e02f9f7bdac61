#include "dataplane/poller/copier.h"

#include <algorithm>
#include <atomic>

#include "dataplane/base/text.h"

namespace weft::poller {
namespace {

// Tens of microseconds of copying, after which everything else gets its turn.
constexpr size_t kLocalBytesPerPass = 256 * kKiB;
// What a small copy is charged of that.
constexpr size_t kLeastLocalCharge = 1 * kKiB;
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
      return "a region has lost its memory, or the source is only partly filled";
    case ErrorCode::kPeerGone:
      return "the source's endpoint is gone";
    default:
      return {};
  }
}

ErrorCode Vetted(ErrorCode error) {
  return error == ErrorCode::kOk || !Meaning(error).empty() ? error : ErrorCode::kProtocolError;
}

void Answer(PeerGateway& peer, JobId job, ErrorCode error) {
  peer.SendSurely(AsBytes(JobMessage{.type = MessageType::kResult, .error = error, .job = job}));
}

}  // namespace

PeerGateway* Copier::Admit(Uplink& uplink, CommandId id, RouteId route) {
  if (!uplink.AcceptCommand()) return nullptr;
  if (const Route* found = uplink.FindRoute(route)) return &found->peer;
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
  const JobId id = Add({.kind = Job::Kind::kWrite,
                        .started = true,
                        .peer = peer,
                        .uplink = &uplink,
                        .request = command.id});
  const JobMessage message{.type = MessageType::kWrite,
                           .job = id,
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
  for (const JobId push : JobsWhere([&](const Job& job) { return job.grantor == endpoint; })) {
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
  for (const JobId id : JobsWhere([&](const Job& job) { return job.uplink == &uplink; })) {
    Abort(id, ErrorCode::kCancelled);
  }
  for (const JobId id : JobsWhere([&](const Job& job) { return job.grantor == uplink.id(); })) {
    Abort(id, ErrorCode::kPeerGone);
  }
}

JobId Copier::Transfer(PeerGateway& peer, const RegionCopy& copy, Done done) {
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

JobId Copier::Ping(PeerGateway& peer, Done done) {
  return SubmitForService(
      {.kind = Job::Kind::kPing, .origin = Job::Origin::kService, .peer = &peer}, std::move(done));
}

JobId Copier::SubmitForService(const Job& job, Done done) {
  const JobId id = Add(job);
  callbacks_[id] = std::move(done);
  job.peer->Hold();
  if (job.peer->up()) Start(id);
  return id;
}

JobId Copier::Add(const Job& job) {
  const JobId id = ++last_job_;
  jobs_.emplace(id, job).first->second.remote.name[2] = id;
  if (job.requester() != nullptr) by_request_[{job.requester(), job.request}] = id;
  ++job.peer->jobs;
  return id;
}

void Copier::Start(JobId id) {
  if (const ErrorCode error = Launch(id, *Find(id)); error != ErrorCode::kOk) Finish(id, error);
}

ErrorCode Copier::Launch(JobId id, Job& job) {
  job.started = true;
  PeerGateway& peer = *job.peer;
  if (job.kind == Job::Kind::kPing) {
    job.sent_at = Now();
    peer.SendSurely(AsBytes(JobMessage{.type = MessageType::kPing, .job = id}));
    return ErrorCode::kOk;
  }
  const Memory local = LocalMemory(job, 0, job.remote.length);
  if (!local.ok()) return local.error;

  bool accepted = true;
  if (job.kind == Job::Kind::kPush) {
    const JobMessage message{.type = MessageType::kPush,
                             .is_transfer = static_cast<uint8_t>(job.is_transfer),
                             .job = id,
                             .grantor = job.remote.name[0],
                             .key = job.remote.name[1],
                             .offset = job.remote.offset,
                             .length = job.remote.length};
    const EndpointId owner = job.uplink == nullptr ? PeerGateway::kGateway : job.uplink->id();
    accepted = peer.Send(owner, AsBytes(message));
  } else if (peer.is_local()) {
    local_pulls_.push_back(id);
  } else if (peer.reads() != nullptr && job.remote.length >= Reader::kLeastBytes) {
    const Uplink* owner = job.grantor == 0 ? job.uplink : uplinks_.FindAny(job.grantor);
    accepted = reader_.Start(id, peer, job.remote, ExposureOf(local, owner));
  } else {
    accepted = peer.StartPull(id, job.remote);
  }
  return accepted ? ErrorCode::kOk : ErrorCode::kTryAgain;
}

void Copier::Cancel(Instant now, JobId id) {
  Job* job = Find(id);
  if (job == nullptr || job->cancelled) return;
  if (!job->started || job->kind == Job::Kind::kPull || job->kind == Job::Kind::kPing) {
    return Abort(id, ErrorCode::kCancelled);
  }
  job->cancelled = true;
  job->peer->SendSurely(AsBytes(JobMessage{.type = MessageType::kCancel, .job = id}));
  cancel_deadlines_.emplace_back(now + kCancelPatience, id);
}

void Copier::Abort(JobId id, ErrorCode error) {
  const Job& job = *Find(id);
  if (job.started && job.peer->up()) {
    if (job.kind == Job::Kind::kPull && !job.peer->is_local()) job.peer->CancelPull(id);
    if (job.kind == Job::Kind::kPush && !job.cancelled) {
      job.peer->SendSurely(AsBytes(JobMessage{.type = MessageType::kCancel, .job = id}));
    }
  }
  Finish(id, error);
}

void Copier::FailAll(const Status& cause) {
  for (const JobId id : JobsWhere([](const Job& /*job*/) { return true; })) {
    Finish(id, ErrorCode::kTryAgain, cause);
  }
}

void Copier::Finish(JobId id, ErrorCode error, const Status& cause) {
  const Job job = jobs_.extract(id).mapped();
  if (FindRequest(job.requester(), job.request) == id) {
    by_request_.erase({job.requester(), job.request});
  }
  --job.peer->jobs;
  if (error == ErrorCode::kOk && job.is_transfer) {
    const bool pulled = job.kind == Job::Kind::kPull;
    Count(*job.peer, LocalMemory(job, 0, 0), pulled ? Operation::kWrite : Operation::kRead,
          job.remote.length);
    if (pulled && job.origin == Job::Origin::kService) {
      job.peer->SendSurely(AsBytes(JobMessage{.type = MessageType::kPulled,
                                              .key = job.remote.name[1],
                                              .offset = job.remote.offset,
                                              .length = job.remote.length}));
    }
  }
  Report(id, job, job.cancelled && error != ErrorCode::kOk ? ErrorCode::kCancelled : error, cause);
}

void Copier::Report(JobId id, const Job& job, ErrorCode error, const Status& cause) {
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

void Copier::ReportAfterReads(JobId id, const Job& job, std::function<void()> report) {
  const Pending pending = WhenReleased(std::move(report));
  if (reader_.Has(id)) reader_.Cancel(id, pending);
  if (job.kind == Job::Kind::kPush) lender_.RecallPush(id, pending);
}

Copier::Job* Copier::Find(JobId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

JobId Copier::FindRequest(const void* requester, uint64_t request) const {
  const auto found = by_request_.find(Request(requester, request));
  return found == by_request_.end() ? 0 : found->second;
}

std::vector<JobId> Copier::JobsWhere(const std::function<bool(const Job&)>& matches) const {
  std::vector<JobId> ids;
  for (const auto& [id, job] : jobs_) {
    if (matches(job)) ids.push_back(id);
  }
  std::sort(ids.begin(), ids.end());
  return ids;
}

Memory Copier::LocalMemory(const Job& job, uint64_t offset, uint64_t length) {
  // Launch checked the whole range, so once this holds the sum cannot overflow.
  if (!RangeFits(offset, length, job.remote.length)) return {ErrorCode::kOutOfRange};
  offset += job.local_offset;
  const FabricId fabric = job.peer->fabric().id;
  if (job.kind == Job::Kind::kPush) {
    return job.uplink == nullptr
               ? regions_.ForReading(fabric, job.local_key, offset, length)
               : regions_.InOffer(fabric, job.uplink->layout(), job.local_key, offset, length);
  }
  return job.uplink != nullptr && job.local_key == kStagingKey
             ? RegionTable::InStaging(job.uplink->layout(), offset, length)
             : targets_.Resolve(*job.peer, {job.grantor, job.local_key, offset, length},
                                Access::kWrite);
}

void Copier::OnMessage(PeerGateway& peer, const JobMessage& message, ConstBytes bytes) {
  const FabricId fabric = peer.fabric().id;
  switch (message.type) {
    case MessageType::kWrite:
      return OnWrite(peer, message, bytes);
    case MessageType::kPush:
      return Start(Add({.origin = Job::Origin::kPeer,
                        .is_transfer = message.is_transfer != 0,
                        .peer = &peer,
                        .request = message.job,
                        .grantor = message.grantor,
                        .local_key = message.key,
                        .local_offset = message.offset,
                        .remote = {.name = {kPushSource, message.job}, .length = message.length}}));
    case MessageType::kCancel:
      if (const JobId id = FindRequest(&peer, message.job)) Abort(id, ErrorCode::kCancelled);
      return;
    case MessageType::kPing:
      return Answer(peer, message.job, ErrorCode::kOk);
    case MessageType::kResult:
      return OnResult(peer, message);
    case MessageType::kPulled:
      return Count(peer, regions_.ForReading(fabric, message.key, message.offset, message.length),
                   Operation::kRead, message.length);
    default:
      return;
  }
}

void Copier::OnWrite(PeerGateway& peer, const JobMessage& message, ConstBytes bytes) {
  const Memory to = targets_.Resolve(
      peer, {message.grantor, message.key, message.offset, bytes.size()}, Access::kWrite);
  // A program that watches its region must not see this write before an earlier one.
  std::atomic_thread_fence(std::memory_order_release);
  const auto write = [&] { CopyBytes(to.data, bytes.data(), bytes.size()); };
  const ErrorCode error = to.ok() ? regions_.Touch(to, write) : to.error;
  if (error == ErrorCode::kOk) targets_.CountReceived(peer, message.grantor, bytes.size());
  targets_.CountRefusal(peer, message.job, message.grantor, error);
  Answer(peer, message.job, error);
}

void Copier::OnResult(const PeerGateway& peer, const JobMessage& message) {
  const Job* job = Find(message.job);
  if (job != nullptr && job->peer == &peer && job->kind != Job::Kind::kPull) {
    Finish(message.job, Vetted(message.error));
  }
}

ErrorCode Copier::OnPullData(JobId id, const PullData& data) {
  const Job* job = Find(id);
  if (job == nullptr) return ErrorCode::kCancelled;
  const Memory to = LocalMemory(*job, 0, job->remote.length);
  return to.ok() ? regions_.Touch(to, [&] { data.CopyTo(to.data); }) : to.error;
}

void Copier::OnPullDone(JobId id, ErrorCode error) {
  Job* job = Find(id);
  if (job == nullptr) return;
  // A burst is read just after its check, when the grant may have expired. So the bytes count only
  // if an empty pull then finds the grant still valid.
  if (error == ErrorCode::kOk && job->reads_grant() && job->remote.length != 0 &&
      !std::exchange(job->confirming, true)) {
    if (job->peer->StartPull(id, {job->remote.name, job->remote.offset, 0})) return;
    error = ErrorCode::kTryAgain;
  }
  Finish(id, Vetted(error));
}

ErrorCode Copier::CheckDestination(JobId id) {
  const Job* job = Find(id);
  if (job == nullptr) return ErrorCode::kCancelled;
  const Memory to = LocalMemory(*job, 0, job->remote.length);
  return to.ok() ? regions_.CheckPresent(to, job->remote.length) : to.error;
}

void Copier::OnReadDone(JobId id, ErrorCode error) {
  if (Find(id) == nullptr) return;
  Finish(id, error == ErrorCode::kOk ? CheckDestination(id) : Vetted(error));
}

Exposure Copier::Expose(const PeerGateway& peer, const PullSource& source) {
  Exposure exposure = ExposureOf(ResolveSource(peer, source), OwnerOf(peer, source));
  exposure.lasting |= source.name[0] == kRegionSource;  // The peer has the region's key.
  return exposure;
}

Memory Copier::ResolveSource(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kPushSource) {
    const Job* job = Find(key);
    if (job == nullptr || job->peer != &peer || job->kind != Job::Kind::kPush || job->cancelled) {
      return {ErrorCode::kCancelled};
    }
    return LocalMemory(*job, source.offset, source.length);
  }
  const Memory memory =
      targets_.Resolve(peer, {owner, key, source.offset, source.length}, Access::kRead);
  // Senders withdraw offers in the ordinary course of things.
  if (owner == kRegionSource || IsGrantKey(key))
    targets_.CountRefusal(peer, pull, owner, memory.error);
  return memory;
}

Uplink* Copier::OwnerOf(const PeerGateway& peer, const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kRegionSource) return nullptr;
  if (owner != kPushSource) return uplinks_.Find(peer.fabric().id, owner);
  const Job* job = Find(key);
  return job == nullptr ? nullptr : job->uplink;
}

void Copier::OnSourceRead(const PeerGateway& peer, const PullSource& source, uint64_t bytes) {
  if (Uplink* uplink = OwnerOf(peer, source)) uplink->stats.bytes_sent += bytes;
}

void Copier::OnRouteUp(const PeerGateway& peer) {
  if (peer.jobs == 0) return;
  for (const JobId id : JobsWhere([&](const Job& job) { return job.peer == &peer; })) Start(id);
}

void Copier::OnRouteDown(const PeerGateway& peer) { OnRouteFailed(peer, {}); }

void Copier::OnRouteFailed(const PeerGateway& peer, const Status& cause) {
  if (peer.jobs == 0) return;
  for (const JobId id : JobsWhere([&](const Job& job) { return job.peer == &peer; })) {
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
  for (size_t spent = 0; spent < kLocalBytesPerPass && !local_pulls_.empty(); ++work) {
    const JobId id = local_pulls_.front();
    local_pulls_.pop_front();
    spent += std::max(CopyLocalPiece(id, kLocalBytesPerPass), kLeastLocalCharge);
    if (Find(id) != nullptr) local_pulls_.push_back(id);
  }
  return work;
}

size_t Copier::CopyLocalPiece(JobId id, size_t most) {
  Job* job = Find(id);
  if (job == nullptr) return 0;
  const uint64_t length = job->remote.length;
  const Memory from = ResolveSource(*job->peer, job->remote);
  const Memory to = LocalMemory(*job, 0, length);
  if (!from.ok() || !to.ok()) {
    Finish(id, from.ok() ? to.error : from.error);
    return 0;
  }
  const size_t size = std::min<uint64_t>(most, length - job->copied);
  // Pieces go from the end where they would otherwise overwrite what has yet to be read.
  const bool backwards = to.region == from.region && to.data > from.data &&
                         static_cast<uint64_t>(to.data - from.data) < length;
  const uint64_t offset = backwards ? length - job->copied - size : job->copied;
  ErrorCode error = regions_.Copy(to, from, offset, size);
  if (error == ErrorCode::kOk && job->reads_grant()) {
    error = ResolveSource(*job->peer, job->remote).error;  // It may have expired meanwhile.
  }
  OnSourceRead(*job->peer, job->remote, size);
  job->copied += size;
  if (error != ErrorCode::kOk || job->copied == length) Finish(id, error);
  return size;
}

Instant Copier::NextDeadline() const {
  if (!local_pulls_.empty()) return {};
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

}  // namespace weft::poller
