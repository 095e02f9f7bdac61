#include "dataplane/gateway/bulk/atomic_unit.h"

#include <algorithm>
#include <array>

#include "dataplane/memory/apply_atomic.h"

namespace weft::gateway {
namespace {

static_assert(sizeof(AtomicMessage) + AtomicUnit::kMaxBody <= kMaxMessageSize);

bool IsAtomicResult(ErrorCode error) {
  using enum ErrorCode;
  constexpr ErrorCode kResults[] = {kOk,         kTryAgain,         kOutcomeUnknown,
                                    kInvalidKey, kPermissionDenied, kOutOfRange,
                                    kDataLoss,   kInvalidArgument,  kPeerGone};
  return std::ranges::find(kResults, error) != std::end(kResults);
}

void Finish(Uplink& uplink, const AtomicResult& result, ConstBytes values = {}) {
  uplink.Notify(UplinkKind::kAtomicDone, AsBytes(result), values);
}

}  // namespace

void AtomicUnit::Submit(Uplink& uplink, const AtomicCommand& command, ConstBytes body) {
  if (!uplink.AcceptCommand()) return;
  if (!Includes(uplink.capabilities(), Capabilities::kAtomics)) {
    return Finish(uplink, {.id = command.id, .error = ErrorCode::kPermissionDenied});
  }
  const AtomicMessage request{.spec = command.spec,
                              .ranges = command.ranges,
                              .request = ++last_job_,
                              .source = uplink.id(),
                              .grantor = command.remote_endpoint,
                              .session = command.session,
                              .serial = command.serial,
                              .settled = command.settled};
  const Route* route = uplink.routes().Find(command.route);
  if (route == nullptr || !route->peer.Send(uplink.id(), AsBytes(request), body)) {
    return Finish(uplink, {.id = command.id, .error = ErrorCode::kTryAgain});
  }
  awaited_[request.request] = {&route->peer, uplink.id(), command.id};
  route->peer.AwaitAnswer();
  uplink.stats.bytes_sent += body.size();
}

void AtomicUnit::OnAnswer(PeerGateway& peer, const AtomicAnswerMessage& answer, ConstBytes values) {
  const auto found = awaited_.find(answer.request);
  if (found == awaited_.end() || found->second.peer != &peer) return;
  const Awaited awaited = found->second;
  awaited_.erase(found);
  peer.StopAwaitingAnswer();
  Uplink* uplink = uplinks_.FindAny(awaited.endpoint);
  if (uplink == nullptr) return;
  if (!IsAtomicResult(answer.error) || values.size() > kMaxAtomicBytes) {
    return Finish(*uplink, {.id = awaited.command, .error = ErrorCode::kProtocolError});
  }
  uplink->stats.bytes_received += values.size();
  Finish(*uplink, {.id = awaited.command, .session = answer.session, .error = answer.error},
         values);
}

void AtomicUnit::OnRouteDown(PeerGateway& peer) {
  if (!peer.awaits_answers()) return;
  std::vector<RequestId> lost;
  for (const auto& [job, awaited] : awaited_) {
    if (awaited.peer == &peer) lost.push_back(job);
  }
  std::sort(lost.begin(), lost.end());
  for (const RequestId job : lost)
    OnAnswer(peer, {.error = ErrorCode::kTryAgain, .request = job}, {});
}

void AtomicUnit::OnRouteUp(PeerGateway& peer) {
  for (const EndpointId endpoint : sessions_.EndpointsOf(peer.fabric().id, peer.address())) {
    peer.SendSurely(AsBytes(WatchMessage{.destination = endpoint}));
  }
}

void AtomicUnit::OnRequest(PeerGateway& peer, const AtomicMessage& request, ConstBytes body) {
  const FabricId fabric = peer.fabric().id;
  AtomicSessions::Session& session = sessions_.Use(fabric, {peer.address(), request.source});
  const auto answer = [&](const AtomicSessions::Outcome& outcome) {
    peer.SendSurely(AsBytes(AtomicAnswerMessage{
                        .error = outcome.error, .request = request.request, .session = session.id}),
                    std::as_bytes(std::span(outcome.values)));
  };
  if (request.session != session.id) return answer({ErrorCode::kOutcomeUnknown});
  sessions_.Settle(fabric, session, request.settled);
  if (request.serial < session.settled) return answer({ErrorCode::kInvalidArgument});
  const uint64_t ahead = request.serial - session.settled;
  if (ahead < session.outcomes.size()) return answer(session.outcomes[ahead]);
  if (ahead > session.outcomes.size() || ahead > kAtomicWindow) {
    return answer({ErrorCode::kTryAgain});
  }
  AtomicSessions::Outcome outcome = Execute(peer, request, body);
  if (outcome.error == ErrorCode::kTryAgain) return answer(outcome);
  targets_.CountRefusal(peer, request.request, request.grantor, outcome.error);
  answer(sessions_.Record(fabric, session, std::move(outcome)));
}

AtomicSessions::Outcome AtomicUnit::Execute(const PeerGateway& peer, const AtomicMessage& request,
                                            ConstBytes body) {
  const AtomicSpec spec = request.spec;
  if (!spec.valid() || request.ranges > kMaxAtomicRanges) return {ErrorCode::kInvalidArgument};
  struct Part {
    Memory memory;
    size_t size = 0;
  };
  std::array<Part, kMaxAtomicRanges> storage;
  const std::span parts(storage.data(), request.ranges);
  size_t total = 0;
  for (Part& part : parts) {
    RemoteRange range;
    if (!Take(body, range) || range.size > kMaxAtomicBytes - total) {
      return {ErrorCode::kInvalidArgument};
    }
    part = {targets_.Resolve(peer, {request.grantor, range.key, range.address, range.size},
                             spec.needs(), Capabilities::kAtomics),
            range.size};
    if (!part.memory.ok()) return {part.memory.error};
    if (!spec.Aligned(reinterpret_cast<uintptr_t>(part.memory.data), part.size)) {
      return {ErrorCode::kInvalidArgument};
    }
    if (const ErrorCode error = regions_.CheckPresent(part.memory, part.size);
        error != ErrorCode::kOk) {
      return {error};
    }
    total += part.size;
  }
  if (body.size() != spec.InputBytes(total)) return {ErrorCode::kInvalidArgument};

  std::string values(spec.fetches != 0 ? total : 0, '\0');
  size_t done = 0;
  for (const Part& part : parts) {
    const std::byte* operands = body.empty() ? nullptr : body.data() + done;
    const std::byte* compares = Compares(spec.op) && !body.empty() ? operands + total : nullptr;
    auto* results = values.empty() ? nullptr : reinterpret_cast<std::byte*>(values.data()) + done;
    const ErrorCode error = regions_.Touch(part.memory, [&] {
      ApplyAtomic(spec, part.memory.data, part.size, operands, compares, results);
    });
    if (error != ErrorCode::kOk) return {error};
    done += part.size;
  }
  targets_.CountReceived(peer, request.grantor, body.size());
  return {ErrorCode::kOk, std::move(values)};
}

Status AtomicUnit::Restore(std::string_view saved, const PeerTable& peers) {
  return sessions_.Restore(saved, [&](FabricId fabric, const AtomicSessions::Sender& sender) {
    return peers.HasFabric(fabric) &&
           (sender.gateway != own_address_ || uplinks_.IsReserved(fabric, sender.endpoint));
  });
}

}  // namespace weft::gateway
