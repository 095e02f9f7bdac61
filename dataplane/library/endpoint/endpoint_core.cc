#include "dataplane/library/endpoint/endpoint_core.h"

#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/library/core/cancels.h"
#include "dataplane/library/endpoint/closing.h"

namespace weft {
namespace {

// The first inject to a peer waits this long for their channel, rather than be refused.
constexpr Duration kConnectionPatience = std::chrono::seconds(1);

}  // namespace

EndpointCore::EndpointCore(EndpointSettings settings, EndpointResources resources)
    : parts_(std::move(settings), std::move(resources)),
      no_room_for_inject_(ErrorCode::kTryAgain,
                          "the inject cannot leave yet, as its peer has no room or earlier "
                          "operations are ahead of it; poll, and try again"),
      no_message_(ErrorCode::kNotFound, "no such message has arrived") {}

Status EndpointCore::EndCall(Status status) {
  if (!status.ok()) return Refuse(std::move(status));
  loop_.EndCall();
  return {};
}

Status EndpointCore::CheckBindable(Classes classes) const {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  const Operations& operations = parts_.operations;
  const bool idle = operations.unfinished_sends() + operations.unfinished_receives() == 0;
  if (idle || classes == Classes::kNone) return {};
  return {ErrorCode::kBusy,
          Concat(settings().name, " has unfinished operations; bind before them")};
}

Status EndpointCore::Bind(const std::shared_ptr<Queue>& queue, Classes classes,
                          const BindOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckBindable(classes));
  WEFT_RETURN_IF_ERROR(parts_.bindings.Bind(loop_, queue, classes, options));
  parts_.permits.Update();
  return {};
}

Status EndpointCore::Bind(const std::shared_ptr<Counter>& counter, Classes classes) {
  WEFT_RETURN_IF_ERROR(CheckBindable(classes));
  WEFT_RETURN_IF_ERROR(parts_.bindings.Bind(loop_, counter, classes));
  parts_.permits.Update();
  return {};
}

Status EndpointCore::Bind(const std::shared_ptr<AddressVectorCore>& vector) {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  return parts_.peers.Bind(vector);
}

Status EndpointCore::Bind(const std::shared_ptr<EventQueueCore>& events) {
  WEFT_RETURN_IF_ERROR(CheckOpen());
  return parts_.bindings.Bind(loop_, events);
}

Result<Peer> EndpointCore::AddPeer(const EndpointAddress& address, const std::string& name) {
  const Result<PeerState*> found = parts_.peers.FindOrAdd(address);
  if (!found.ok()) return Refuse(found.status());
  PeerState& peer = **found;
  if (!name.empty()) {
    peer.name = name;
    peer.resolved = true;
  }
  parts_.peers.Identify(peer);
  return peer.shown;
}

Result<PeerInfo> EndpointCore::Describe(Peer peer) {
  const PeerState* state = parts_.peers.Lookup(peer);
  if (state == nullptr) return parts_.peers.WhyUnusable(peer);
  return PeerInfo{.name = state->name,
                  .address = state->address.ToPublic(),
                  .transport = state->lost.ok() ? state->channel->transport() : Transport::kNone};
}

[[gnu::flatten]] bool EndpointCore::TrySend(Peer to, const ConstBuffers& message,
                                            const SendOptions& options) {
  PeerState* peer = parts_.peers.Lookup(to);
  if (peer == nullptr) [[unlikely]] {
    return false;
  }
  return parts_.quick_paths().TrySendLine(*peer, message, options) ||
         TrySendRecord(*peer, message, options);
}

[[gnu::flatten]] bool EndpointCore::TrySendRecord(PeerState& peer, const ConstBuffers& message,
                                                  const SendOptions& options) {
  return parts_.quick_paths().TrySendRecord(peer, message, options);
}

[[gnu::flatten]] bool EndpointCore::TryReceive(const Buffers& into, const ReceiveOptions& options) {
  const QuickPaths::Received received = parts_.quick_paths().TryReceive(into, options);
  if (received == QuickPaths::Received::kMatched) loop_.EndCall();
  return received != QuickPaths::Received::kDeclined;
}

void EndpointCore::Submit(Op& op, Counter* trigger, uint64_t threshold) {
  if (trigger == nullptr) {
    if (parts_.permits.TakeSample(op.operation)) op.outcome.sampled_at = Now();
    parts_.starter.Admit(op);
  } else {
    op.AwaitTrigger();
    op.order.trigger = trigger->shared_from_this();
    op.order.threshold = threshold;
    trigger->AddTrigger(threshold, loop_, op);
    trigger->Fire();
  }
  loop_.EndCall();
}

Status EndpointCore::Send(Peer to, const ConstBuffers& message, const SendOptions& options,
                          Counter* trigger) {
  const Result<uint64_t> size = TotalSize(message);
  Status status =
      parts_.permits.CheckCall(Operation::kSend, options.tag.has_value(), options.inject);
  if (status.ok()) status = size.ok() ? CheckInject(options.inject, *size) : size.status();
  if (!status.ok()) return Refuse(std::move(status));
  const Binding& binding = parts_.bindings.Of(Operation::kSend);
  const bool report = binding.Reports(options.report, options.inject);
  // Nothing but this call's return reports such an inject, so by then it must be safe from the end
  // of this process. One that the program has told to wait completes later, like any other send.
  const bool leaves_now = options.inject && !report && trigger == nullptr && !options.fence;
  if (leaves_now) {
    AwaitConnection(to);
    // Another thread may have closed the endpoint meanwhile.
    if (status = CheckOpen(); !status.ok()) return Refuse(std::move(status));
  }
  PeerState* peer = parts_.peers.Lookup(to);
  if (peer == nullptr || !peer->lost.ok()) return Refuse(parts_.peers.WhyUnusable(to));
  if (!parts_.operations.HasSendRoom(parts_.bindings, binding, report, peer->unfinished_sends)) {
    return Refuse(parts_.operations.WhyFull(parts_.bindings, Operation::kSend, report));
  }

  Op& send = MakeSend(parts_.operations, *peer, message, *size, options, report);
  if (leaves_now) return Inject(*peer, send);
  if (options.inject) send.payload.KeepCopy();
  Submit(send, trigger, options.trigger.threshold);
  return {};
}

void EndpointCore::AwaitConnection(Peer to) {
  PeerState* peer = parts_.peers.Lookup(to);
  if (peer == nullptr || !peer->lost.ok() || peer->awaited || peer->channel->connected()) return;
  // An outbox needs no route, so there is only reason to wait behind others or after trouble.
  if (peer->channel->has_outbox() && !peer->has_backlog() && peer->trouble.ok()) return;
  peer->awaited = true;
  peer->NoteRefusedCall();
  own_queue().WaitUntil(kConnectionPatience, [&] {
    peer = parts_.peers.Lookup(to);
    if (peer == nullptr || !peer->lost.ok() || !peer->awaited) return true;
    // Asking for room makes the channel connect.
    peer->channel->HasRoom(0);
    loop_.EndCall();
    return peer->channel->connected();
  });
}

Status EndpointCore::Inject(PeerState& peer, Op& send) {
  const uint64_t id = send.id;
  if (peer.has_backlog()) parts_.starter.TakeTurn(peer);
  send.options.leaves_now = true;
  Submit(send, nullptr, 0);
  if (parts_.operations.Find(id) == nullptr) return {};
  send.options.leaves_now = false;
  if (send.has_left()) return {};

  parts_.endings.Withdraw(send);
  loop_.EndCall();
  peer.NoteRefusedCall();
  if (peer.channel->connected() || peer.presence != PeerState::Presence::kDown) {
    return Refuse(no_room_for_inject_);
  }
  return Refuse({peer.trouble.code(), Concat(peer.name, ": ", peer.trouble.message())});
}

Status EndpointCore::Receive(const Buffers& into, const ReceiveOptions& options, Counter* trigger) {
  const Result<Op*> receive = parts_.receive_calls.Receive(into, options);
  if (!receive.ok() || *receive == nullptr) return EndCall(receive.status());
  Submit(**receive, trigger, options.trigger.threshold);
  return {};
}

Result<MessageInfo> EndpointCore::Peek(const PeekOptions& options) {
  if (Status allowed = parts_.receive_calls.CheckPeek(options); !allowed.ok()) {
    return Refuse(std::move(allowed));
  }
  loop_.Poll();
  if (const std::optional<MessageInfo> info = parts_.receive_calls.Peek(options)) {
    loop_.EndCall();
    return *info;
  }
  // Whoever peeks in a loop for a peer that has gone should hear of it.
  const Status alive = options.from == kAnyPeer ? Status() : CheckAlive(options.from);
  return alive.ok() ? no_message_ : Refuse(alive);
}

Status EndpointCore::Read(const RmaTarget& from, const Buffers& into, const RmaOptions& options) {
  return ReadOrWrite(Operation::kRead, from, into, options);
}

Status EndpointCore::Write(const RmaTarget& to, const ConstBuffers& from,
                           const RmaOptions& options) {
  return ReadOrWrite(Operation::kWrite, to, from, options);
}

template <typename Void>
Status EndpointCore::ReadOrWrite(Operation operation, const RmaTarget& target,
                                 const BasicBuffers<Void>& buffers, const RmaOptions& options) {
  const MutableBytes single(const_cast<std::byte*>(buffers.single().data()),
                            buffers.single().size());
  RmaCalls& calls = parts_.rma_calls;
  if (single.data() != nullptr && calls.TryCopyAtOnce(operation, target, single, options))
    return {};
  const Result<Op*> op = calls.ReadOrWrite(operation, target, buffers, options);
  if (!op.ok()) return Refuse(op.status());
  Submit(**op, target.trigger, options.trigger.threshold);
  return {};
}

Status EndpointCore::Atomic(const RmaTarget& target, const AtomicRequest& request,
                            const RmaOptions& options) {
  const Result<Op*> op = parts_.rma_calls.Atomic(target, request, options);
  if (!op.ok()) return Refuse(op.status());
  Submit(**op, target.trigger, options.trigger.threshold);
  return {};
}

Result<uint64_t> EndpointCore::Grant(const RegionHandle& region, const GrantOptions& options) {
  Result<uint64_t> key = parts_.grants.Make(region, options);
  return key.ok() ? key : Refuse(key.status());
}

Status EndpointCore::Revoke(uint64_t grant, Timeout timeout) {
  if (Status open = CheckOpen(); !open.ok()) return Refuse(std::move(open));
  if (!IsGrantKey(grant)) {
    return Refuse({ErrorCode::kInvalidKey, Concat(grant, " is not the key of a grant")});
  }
  // A repeated call waits for the first one's fence, or short timeouts would never see one end.
  const auto earlier = revoking_.find(grant);
  const uint64_t fence = earlier != revoking_.end() ? earlier->second : WithdrawGrant(grant);
  if (own_queue().WaitUntil(timeout, [&] { return parts_.operations.Find(fence) == nullptr; })) {
    revoking_.erase(grant);
    return {};
  }
  // Forgetting one only costs another fence.
  if (revoking_.size() >= UplinkLayout::kGrants) revoking_.clear();
  revoking_.emplace(grant, fence);
  return {ErrorCode::kTimedOut, "the grant is revoked, but an earlier access is still under way"};
}

uint64_t EndpointCore::WithdrawGrant(uint64_t grant) {
  parts_.grants.Withdraw(grant);
  // A gateway greets us before it serves anyone, so one that we have not heard of needs no fence.
  parts_.uplink_reader.DrainAll(parts_.arrivals);
  Op& op = parts_.operations.New(Operation::kWrite, 0);
  op.outcome.silent = true;
  const uint64_t id = op.id;
  parts_.copies.Fence(id, op.payload);
  parts_.endings.Succeed(op);
  loop_.Disarm();
  return id;
}

Status EndpointCore::Cancel(uint64_t context, const CancelOptions& options) {
  // Finding nothing to cancel is no refusal, and is not counted as one.
  WEFT_RETURN_IF_ERROR(Cancels(parts_.operations, parts_.peers, parts_.backlog, parts_.endings)
                           .Cancel(context, options));
  return EndCall({});
}

Status EndpointCore::Shutdown(Timeout linger, bool report) {
  return CloseEndpoint(parts_, loop_, linger, report);
}

Status EndpointCore::CheckHandedOver() { return weft::CheckHandedOver(parts_); }

}  // namespace weft
