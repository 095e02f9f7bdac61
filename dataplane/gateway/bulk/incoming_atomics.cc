#include "dataplane/gateway/bulk/incoming_atomics.h"

#include <array>
#include <string>
#include <utility>

#include "dataplane/memory/apply_atomic.h"

namespace weft::gateway {

void IncomingAtomics::OnRouteUp(PeerGateway& peer) {
  for (const EndpointId endpoint : sessions_.EndpointsOf(peer.fabric().id, peer.route())) {
    peer.SendSurely(AsBytes(WatchMessage{.destination = endpoint}));
  }
}

void IncomingAtomics::OnRequest(PeerGateway& peer, const AtomicMessage& message, ConstBytes body) {
  const FabricId fabric = peer.fabric().id;
  AtomicSessions::SenderSession& session =
      sessions_.Use(fabric, {peer.address(), message.source, peer.route().here});
  const auto answer = [&](const AtomicSessions::Outcome& outcome) {
    peer.SendSurely(AsBytes(AtomicAnswerMessage{
                        .error = outcome.error, .request = message.request, .session = session.id}),
                    std::as_bytes(std::span(outcome.values)));
  };
  if (message.session != session.id) return answer({ErrorCode::kOutcomeUnknown});
  sessions_.Settle(fabric, session, message.settled);
  if (message.serial < session.settled) return answer({ErrorCode::kInvalidArgument});
  const uint64_t ahead = message.serial - session.settled;
  if (ahead < session.outcomes.size()) return answer(session.outcomes[ahead]);
  if (ahead > session.outcomes.size() || ahead > kAtomicWindow) {
    return answer({ErrorCode::kTryAgain});
  }
  AtomicSessions::Outcome outcome = Execute(peer, message, body);
  if (outcome.error == ErrorCode::kTryAgain) return answer(outcome);
  statistics_.CountRefusal(peer, message.request, message.grantor, outcome.error);
  answer(sessions_.Record(fabric, session, std::move(outcome)));
}

AtomicSessions::Outcome IncomingAtomics::Execute(const PeerGateway& peer,
                                                 const AtomicMessage& message, ConstBytes body) {
  const AtomicSpec spec = message.spec;
  if (!spec.valid() || message.ranges > kMaxAtomicRanges) return {ErrorCode::kInvalidArgument};
  // Every range is checked before any is touched, so an atomic that is refused changes nothing.
  struct Part {
    CheckedRange memory;
    size_t size = 0;
  };
  std::array<Part, kMaxAtomicRanges> storage;
  const std::span parts(storage.data(), message.ranges);
  size_t total = 0;
  for (Part& part : parts) {
    RemoteRange range;
    if (!Take(body, range) || range.size > kMaxAtomicBytes - total) {
      return {ErrorCode::kInvalidArgument};
    }
    part = {
        ranges_.Resolve(peer.fabric().id, {message.grantor, range.key, range.address, range.size},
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
  statistics_.CountReceived(peer, message.grantor, body.size());
  return {ErrorCode::kOk, std::move(values)};
}

Status IncomingAtomics::Restore(std::string_view saved, const PeerTable& peers) {
  return sessions_.Restore(saved, [&](FabricId fabric, const AtomicSessions::Sender& sender) {
    const ShardPlace& place = peers.place();
    const bool is_ours = sender.gateway == own_address_ && place.Serves(ShardOf(sender.endpoint));
    return peers.HasFabric(fabric) && place.Serves(sender.shard) &&
           (!is_ours || uplinks_.IsReserved(fabric, sender.endpoint));
  });
}

}  // namespace weft::gateway
