#include "weft/endpoint.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/on_exit.h"
#include "dataplane/base/text.h"
#include "dataplane/base/warning.h"
#include "dataplane/library/client/handles.h"
#include "weft/host_process.h"

namespace weft {
namespace internal {

Result<std::unique_ptr<EndpointState>> EndpointState::Open(std::shared_ptr<Attachment> attachment,
                                                           const attach::OpenEndpoint& request,
                                                           const EndpointOptions& options) {
  WEFT_ASSIGN_OR_RETURN(auto files, EndpointFiles::Create(std::bind_front(&Attachment::CreateMemory,
                                                                          attachment.get())));
  WEFT_ASSIGN_OR_RETURN(auto reply, attachment->OpenEndpoint(request, files));
  bool opened = false;
  const OnExit undo([&] {
    if (!opened) attachment->CloseEndpoint(reply.id).IgnoreError();
  });
  if (options.capabilities != Capabilities::kAll) {
    const auto missing = static_cast<Capabilities>(static_cast<uint32_t>(options.capabilities) &
                                                   ~static_cast<uint32_t>(reply.capabilities));
    if (missing != Capabilities::kNone) {
      return Status(ErrorCode::kNotSupported,
                    Concat(reply.name, " lacks the capability \"", CapabilityName(missing), "\""));
    }
    if (options.capabilities != Capabilities::kNone) reply.capabilities = options.capabilities;
  }
  const attach::Hello::Reply welcome = attachment->welcome();
  EndpointSettings settings{
      .name = std::move(reply.name),
      .address = {.gateway = welcome.gateway, .fabric = welcome.fabric, .endpoint = reply.id},
      .capabilities = reply.capabilities,
      .classes = options.classes,
      .send_queue_size = reply.send_queue_size,
      .receive_queue_size = reply.receive_queue_size,
      .inline_threshold = std::min<uint32_t>(welcome.inline_threshold, kEagerLimit),
      .max_unexpected_bytes = reply.max_unexpected_bytes,
      .max_unexpected_messages = welcome.max_unexpected_messages,
      .peer_timeout = std::chrono::milliseconds(welcome.peer_timeout_ms),
      .id = options.id,
      .own_queue = options.own_queue,
      .ordered = options.ordered,
      .polls_yield = options.polls_yield,
      .direct_local = welcome.direct_local != 0};
  EndpointResources resources{.uplink = &files->uplink,
                              .uplink_fd = files->uplink_fd.get(),
                              .doorbell = files->doorbell.get(),
                              .epoll = files->epoll.get(),
                              .mailbox = &*files->mailbox,
                              .wake_hints = &files->wake_hints.At<WakeHints>(0),
                              .bounce_buffer_fd = files->bounce_buffer_fd.get(),
                              .trimmer = &attachment->trimmer(),
                              .regions = &attachment->regions(),
                              .registrations = &attachment->registrations(),
                              .domain_lock = attachment->domain_lock(),
                              .ask_for_introduction = std::bind_front(
                                  &Attachment::AskForIntroduction, attachment.get(), reply.id)};
  auto state = Locked(attachment->domain_lock(), [&] {
    return std::make_unique<EndpointState>(attachment, std::move(files), std::move(settings),
                                           std::move(resources));
  });
  opened = true;
  return state;
}

Status AwaitEndpoint(Attachment& attachment, std::string_view name, Timeout timeout,
                     const std::function<Status(const attach::Resolve::Reply&)>& accept,
                     const std::function<Status(Duration)>& pause) {
  const Instant deadline = After(Now(), timeout);
  for (Duration rest = std::chrono::microseconds(250);;
       rest = std::min<Duration>(2 * rest, std::chrono::milliseconds(50))) {
    const auto found = attachment.Resolve(std::string(name), deadline);
    Status status = found.ok() ? accept(*found) : found.status();
    const ErrorCode code = status.code();
    const bool may_appear = code == ErrorCode::kNotFound || code == ErrorCode::kPeerGone ||
                            code == ErrorCode::kPeerUnreachable;
    if (!may_appear || Now() >= deadline) return status;
    WEFT_RETURN_IF_ERROR(pause(std::min(rest, deadline - Now())));
  }
}

}  // namespace internal

namespace {

using internal::CheckCompanion;
using internal::EndpointState;
using internal::IsOpen;
using State = std::unique_ptr<EndpointState>;

[[gnu::cold]] Status NotOpen() { return internal::NotOpen("endpoint"); }

EndpointCore* Unguarded(const State& state) {
  return state != nullptr ? state->unguarded() : nullptr;
}

// Runs call(core), if the endpoint is open.
template <typename Call>
[[gnu::always_inline]] inline auto Use(const State& state, Call call)
    -> decltype(state->Use(call)) {
  if (!IsOpen(state)) return NotOpen();
  return state->Use(call);
}

// Whether calls reach the core by another way than Unguarded.
bool IsGuarded(const EndpointCore& core) {
  return core.domain_lock() != nullptr || internal::IsProfiled(&core.loop());
}

template <CallKind kKind, typename Call>
[[gnu::noinline]] auto UseGuarded(const State& state, Call call) {
  return Use(state, internal::Profiled<kKind>(call));
}

// Does as Use, for a call that the profile counts. It costs no more while the profile is off.
template <CallKind kKind, typename Call>
[[gnu::always_inline]] inline auto UseAs(const State& state, Call call) {
  if (EndpointCore* core = Unguarded(state); core != nullptr) [[likely]] {
    return call(*core);
  }
  return UseGuarded<kKind>(state, call);
}

// A call whose type says what the profile counts it as.
template <CallKind kCountedAs, typename Call>
struct CountedCall : Call {
  static constexpr CallKind kKind = kCountedAs;
};

template <CallKind kKind, typename Call>
CountedCall<kKind, Call> As(Call call) {
  return {call};
}

template <typename Object, typename... Arguments>
Status BindTo(const State& state, const Object& object, std::string_view what,
              const Arguments&... arguments) {
  return Use(state, [&](EndpointCore& core) {
    Status status = CheckCompanion(*state, object, what);
    if (status.ok()) status = core.Bind(object, arguments...);
    return status.ok() ? status : core.Refuse(status);
  });
}

ConstBytes BytesOf(ConstBuffer buffer) { return {buffer.data(), buffer.size()}; }

Status Finish(EndpointState& state, Timeout linger, bool report) {
  // Destructors come this way, and half a close would leave the buffers to nobody.
  const internal::CancellationHeld held;
  Status status = state.Use([&](EndpointCore& core) { return core.Shutdown(linger, report); });
  const EndpointId id = state.settings().address.endpoint;
  if (Status closed = state.attachment().CloseEndpoint(id); !closed.ok()) {
    // A gateway that is stopped can wake in the middle of a copy, so no timeout makes that safe.
    if (!state.Use([](EndpointCore& core) { return core.IsWithinGatewaysReach(); })) return closed;
    state.attachment().AwaitClosed(id);
  }
  Status handed_over = state.Use([](EndpointCore& core) { return core.CheckHandedOver(); });
  return handed_over.ok() ? status : handed_over;
}

}  // namespace

Endpoint::Endpoint() = default;
Endpoint::Endpoint(State state) : state_(std::move(state)) {}
Endpoint::Endpoint(Endpoint&&) noexcept = default;

Endpoint::~Endpoint() {
  // No caller is left to tell that something may not have arrived.
  if (const Status closed = Close(); !closed.ok()) WarnProgram(std::string(closed.message()));
}

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

const std::string& Endpoint::name() const {
  return state_ != nullptr ? state_->settings().name : internal::NoName();
}

Address Endpoint::address() const {
  return state_ != nullptr ? state_->settings().address.ToPublic() : Address();
}

Result<Peer> Endpoint::Resolve(std::string_view name, Timeout timeout) {
  if (!IsOpen(state_)) return NotOpen();
  Peer peer;
  const auto accept = [&](const attach::Resolve::Reply& found) {
    return state_->Use([&](EndpointCore& core) -> Status {
      WEFT_ASSIGN_OR_RETURN(peer, core.AddPeer(found.address, found.name));
      // The gateway may not have noticed yet a death that we have.
      return core.CheckAlive(peer);
    });
  };
  // Whoever we are waiting for may be waiting for what we have sent.
  const auto pause = [&](Duration rest) {
    return state_->Use([&](EndpointCore& core) {
      core.own_queue().WaitUntil(rest, [] { return false; });
      return core.CheckOpen();
    });
  };
  WEFT_RETURN_IF_ERROR(AwaitEndpoint(state_->attachment(), name, timeout, accept, pause));
  return peer;
}

Result<Peer> Endpoint::Resolve(const Address& address) {
  return Use(state_,
             [&](EndpointCore& core) { return core.AddPeer(EndpointAddress::From(address), {}); });
}

Result<PeerInfo> Endpoint::Describe(Peer peer) const {
  return Use(state_, [&](EndpointCore& core) { return core.Describe(peer); });
}

Status Endpoint::Bind(CompletionQueue& queue, Classes classes, const BindOptions& options) {
  return BindTo(state_, queue.state_, "queue", classes, options);
}

Status Endpoint::Bind(CompletionCounter& counter, Classes classes) {
  return BindTo(state_, counter.state_, "counter", classes);
}

Status Endpoint::Bind(AddressVector& addresses) {
  return BindTo(state_, addresses.state_, "address vector");
}

Status Endpoint::Bind(EventQueue& events) { return BindTo(state_, events.state_, "event queue"); }

// Runs call(core, the trigger's counter or null).
template <typename Call>
[[gnu::noinline]] Status Endpoint::Post(const Trigger& trigger, Call call) {
  return UseAs<Call::kKind>(state_, [this, &trigger, call](EndpointCore& core) {
    Counter* counter = nullptr;
    if (trigger.counter != nullptr) [[unlikely]] {
      Status usable = CheckCompanion(*state_, trigger.counter->state_, "trigger's counter");
      if (!usable.ok()) return core.Refuse(std::move(usable));
      counter = trigger.counter->state_.get();
    }
    return call(core, counter);
  });
}

// Runs call(core, the target as the core takes it).
template <typename Call>
Status Endpoint::Reach(const Target& target, const RmaOptions& options, Call call) {
  const auto reach = [&](EndpointCore& core, Counter* trigger) {
    const Region* region = target.region_;
    if (region != nullptr && !IsOpen(region->state_)) {
      return core.Refuse(internal::NotOpen("region"));
    }
    const bool is_list = target.shape_ == Target::Shape::kList;
    const RemoteRange& first = target.first_;
    RmaTarget opened{.region = region != nullptr ? &region->state_->handle() : nullptr,
                     .peer = target.peer_,
                     .ranges = is_list ? target.ranges_ : std::span(&first, 1),
                     .is_list = is_list,
                     .trigger = trigger};
    Stride stride;
    if (target.shape_ == Target::Shape::kStride) {
      stride = {first.address, first.size, target.repeat_.step, target.repeat_.count};
      opened.stride = &stride;
    }
    return call(core, opened);
  };
  return Post(options.trigger, As<Call::kKind>(reach));
}

[[gnu::flatten]] Status Endpoint::Send(Peer to, const ConstBuffers& message,
                                       const SendOptions& options) {
  EndpointCore* unguarded = Unguarded(state_);
  if (unguarded != nullptr && unguarded->TrySend(to, message, options)) return {};
  const auto send = [to, &message, &options](EndpointCore& core, Counter* trigger) {
    const bool sent = IsGuarded(core) && core.TrySend(to, message, options);
    return sent ? Status() : core.Send(to, message, options, trigger);
  };
  return Post(options.trigger, As<CallKind::kSend>(send));
}

[[gnu::flatten]] Status Endpoint::Receive(const Buffers& into, const ReceiveOptions& options) {
  EndpointCore* unguarded = Unguarded(state_);
  if (unguarded != nullptr && unguarded->TryReceive(into, options)) return {};
  const auto receive = [&into, &options](EndpointCore& core, Counter* trigger) {
    const bool posted = IsGuarded(core) && core.TryReceive(into, options);
    return posted ? Status() : core.Receive(into, options, trigger);
  };
  return Post(options.trigger, As<CallKind::kReceive>(receive));
}

Result<MessageInfo> Endpoint::Peek(const PeekOptions& options) {
  const auto peek = [&](EndpointCore& core) { return core.Peek(options); };
  return UseAs<CallKind::kPeek>(state_, peek);
}

Status Endpoint::Discard(Claim claim) {
  return Use(state_, [&](EndpointCore& core) { return core.Discard(claim); });
}

Status Endpoint::Read(const Target& from, const Buffers& into, const RmaOptions& options) {
  const auto read = [&](EndpointCore& core, const RmaTarget& target) {
    return core.Read(target, into, options);
  };
  return Reach(from, options, As<CallKind::kRead>(read));
}

Status Endpoint::Write(const Target& to, const ConstBuffers& from, const RmaOptions& options) {
  const auto write = [&](EndpointCore& core, const RmaTarget& target) {
    return core.Write(target, from, options);
  };
  return Reach(to, options, As<CallKind::kWrite>(write));
}

Status Endpoint::Atomic(const Target& target, const AtomicRequest& request,
                        const RmaOptions& options) {
  const auto atomic = [&](EndpointCore& core, const RmaTarget& reached) {
    return core.Atomic(reached, request, options);
  };
  return Reach(target, options, As<CallKind::kAtomic>(atomic));
}

Status Endpoint::Cancel(uint64_t context) { return Cancel(context, {}); }

Status Endpoint::Cancel(uint64_t context, const CancelOptions& options) {
  const auto cancel = [&](EndpointCore& core) { return core.Cancel(context, options); };
  return UseAs<CallKind::kCancel>(state_, cancel);
}

Result<uint64_t> Endpoint::Grant(const Region& region, const GrantOptions& options) {
  const auto grant = [&](EndpointCore& core) -> Result<uint64_t> {
    if (!IsOpen(region.state_)) return core.Refuse(internal::NotOpen("region"));
    return core.Grant(*region.state_->handle(), options);
  };
  return UseAs<CallKind::kGrant>(state_, grant);
}

Status Endpoint::Revoke(uint64_t grant, Timeout timeout) {
  const auto revoke = [&](EndpointCore& core) { return core.Revoke(grant, timeout); };
  return UseAs<CallKind::kRevoke>(state_, revoke);
}

Status Endpoint::Listen() {
  return Use(state_, [](EndpointCore& core) { return core.Listen(); });
}

Status Endpoint::Connect(const Address& listener, ConstBuffer data) {
  return Use(state_, [&](EndpointCore& core) { return core.Connect(listener, BytesOf(data)); });
}

Status Endpoint::Accept(const ConnectionRequest& request, ConstBuffer data) {
  return Use(state_, [&](EndpointCore& core) { return core.Accept(request, BytesOf(data)); });
}

Status Endpoint::Reject(const ConnectionRequest& request, ConstBuffer data) {
  return Use(state_, [&](EndpointCore& core) { return core.Reject(request, BytesOf(data)); });
}

size_t Endpoint::Poll(std::span<Completion> completions) {
  EndpointCore* unguarded = Unguarded(state_);
  return unguarded != nullptr ? unguarded->loop().PollAlone(unguarded->own_queue(), completions)
                              : Wait(completions, {});
}

[[gnu::noinline]] size_t Endpoint::Wait(std::span<Completion> completions, Timeout timeout) {
  if (!IsOpen(state_)) return 0;
  Queue* queue = &state_->own_queue();
  return Locked(queue->domain_lock(),
                [=] { return internal::PollOrWait(*queue, completions, timeout); });
}

Completion Endpoint::Wait(Timeout timeout) {
  Completion completion;
  if (Wait({&completion, 1}, timeout) == 0) {
    completion.status = Use(state_, [timeout](EndpointCore& core) {
      const Status jam = core.own_queue().ExplainJam(timeout);
      return jam.ok() ? core.loop().ExplainSilence() : jam;
    });
  }
  return completion;
}

Result<int> Endpoint::Descriptor() {
  return Use(state_, [](EndpointCore& core) { return core.own_queue().Descriptor(); });
}

bool Endpoint::ReadyToSleep() {
  return IsOpen(state_) &&
         Locked(state_->domain_lock(), [this] { return state_->own_queue().ReadyToSleep(); });
}

Status Endpoint::Shutdown(Timeout linger) {
  if (!IsOpen(state_)) return NotOpen();
  Status status = Finish(*state_, linger, true);
  state_->Use([this](EndpointCore& core) {
    core.loop().Disconnect({ErrorCode::kClosed, Concat(name(), " is closed")});
    return core.loop().Progress();
  });
  return status;
}

Status Endpoint::Close(Timeout linger) {
  if (!IsOpen(state_)) {
    internal::Drop(state_);
    return {};
  }
  Status status = Finish(*state_, linger, false);
  // The lock belongs to the attachment, which must outlast this use of it.
  const internal::Attached keep = *state_;
  Locked(state_->domain_lock(), [this] { state_ = nullptr; });
  return status;
}

}  // namespace weft
