// The calls of fi_msg and fi_tagged. Those with one buffer have a quick path for the usual
// flags and a known peer, and otherwise go the same way as the rest.
#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "api/libfabric/completion_queue.h"
#include "api/libfabric/transfer.h"

namespace weft::fi {
namespace {

struct Match {
  bool tagged = false;
  uint64_t tag = 0;
  uint64_t ignore = 0;

  std::optional<uint64_t> Tag() const { return tagged ? std::optional(tag) : std::nullopt; }
};
constexpr Match kUntagged;

// This tests peer == kAnyPeer in one comparison.
bool IsNone(Peer peer) {
  return std::bit_cast<uint64_t>(peer) == std::bit_cast<uint64_t>(kAnyPeer);
}

[[gnu::noinline]] ssize_t PostSend(fid_ep* handle, const ConstBuffers& message, fi_addr_t to,
                                   Match match, void* context, uint64_t flags, uint64_t data = 0) {
  FiEndpoint& endpoint = EndpointOf(handle);
  Peer peer;
  if (const int error = endpoint.FindDestination(to, peer)) return error;
  SendOptions options;
  options.tag = match.Tag();
  if (const int error = FillOptions(endpoint, flags, context, data, options)) return error;
  return endpoint.Outcome(endpoint.library().Send(peer, message, options), to);
}

[[gnu::always_inline]] inline ssize_t SendOne(fid_ep* handle, ConstBuffer message, fi_addr_t to,
                                              Match match, void* context, uint64_t flags,
                                              std::optional<uint64_t> data) {
  FiEndpoint& endpoint = EndpointOf(handle);
  const Peer peer = endpoint.KnownPeer(to);
  const bool injects = flags == kInjectCall;
  if (IsNone(peer) || (!injects && (flags & ~(FI_COMPLETION | FI_INJECT_COMPLETE)) != 0))
      [[unlikely]] {
    return PostSend(handle, {message.data(), message.size()}, to, match, context,
                    flags | (data ? FI_REMOTE_CQ_DATA : 0), data.value_or(0));
  }
  const SendOptions options{.tag = match.Tag(),
                            .context = ContextOf(context),
                            .data = data,
                            .inject = injects,
                            .report = injects ? Report::kNever : endpoint.TransmitReport(flags)};
  return endpoint.Outcome(endpoint.library().Send(peer, {message.data(), message.size()}, options),
                          to);
}

// Masking shows the compiler that these are no inject calls.
[[gnu::always_inline]] inline ssize_t SendWithDefaults(fid_ep* handle, ConstBuffer message,
                                                       fi_addr_t to, Match match, void* context,
                                                       std::optional<uint64_t> data = {}) {
  return SendOne(handle, message, to, match, context, TransmitFlags(handle) & ~kSilent, data);
}

[[gnu::always_inline]] inline ssize_t PostInject(fid_ep* handle, const void* buffer, size_t size,
                                                 fi_addr_t to, Match match,
                                                 std::optional<uint64_t> data = {}) {
  if (size > kMaxInjectBytes) return Refuse(FI_EMSGSIZE, "the message exceeds inject_size");
  return SendOne(handle, {buffer, size}, to, match, nullptr, kInjectCall, data);
}

[[gnu::noinline]] ssize_t PostReceive(fid_ep* handle, const Buffers& into, fi_addr_t from,
                                      Match match, void* context, uint64_t flags,
                                      Claim claim = Claim::kNone) {
  FiEndpoint& endpoint = EndpointOf(handle);
  ReceiveOptions options{.ignore = match.ignore,
                         .context = ContextOf(context),
                         .claim = claim,
                         .report = endpoint.ReceiveReport(flags)};
  if (const int error = endpoint.FindSource(from, options.from)) return error;
  options.tag = match.Tag();
  if ((flags & FI_MULTI_RECV) != 0) {
    options.min_free = std::max<size_t>(endpoint.min_multi_receive(), 1);
  }
  if ((flags & FI_TRIGGER) != 0) {
    if (const int error = ReadTrigger(endpoint, context, options.trigger)) return error;
  }
  return endpoint.Outcome(endpoint.library().Receive(into, options), from);
}

[[gnu::always_inline]] inline ssize_t ReceiveOne(fid_ep* handle, Buffer into, fi_addr_t from,
                                                 Match match, void* context, uint64_t flags) {
  FiEndpoint& endpoint = EndpointOf(handle);
  const bool directed = endpoint.IsDirected(from);
  const Peer peer = directed ? endpoint.KnownPeer(from) : kAnyPeer;
  if ((directed ? IsNone(peer) : !endpoint.enabled()) || (flags & ~FI_COMPLETION) != 0)
      [[unlikely]] {
    return PostReceive(handle, {into.data(), into.size()}, from, match, context, flags);
  }
  const ReceiveOptions options{.tag = match.Tag(),
                               .ignore = match.ignore,
                               .from = peer,
                               .context = ContextOf(context),
                               .report = endpoint.ReceiveReport(flags)};
  return endpoint.Outcome(endpoint.library().Receive({into.data(), into.size()}, options), from);
}

uint64_t ReceiveFlags(fid_ep* handle) { return As<EndpointHandle>(handle)->receive_flags(); }
// As a default, FI_MULTI_RECV is for untagged receives.
uint64_t TaggedReceiveFlags(fid_ep* handle) { return ReceiveFlags(handle) & ~FI_MULTI_RECV; }

// Between the peek and the receive, the claim lives in the program's fi_context.
Claim LoadClaim(const void* context) {
  Claim claim{};
  std::memcpy(&claim, context, sizeof claim);
  return claim;
}

// Serves FI_PEEK, and FI_CLAIM with FI_DISCARD. These end at once, and their outcome goes to the
// queue.
ssize_t Probe(FiEndpoint& endpoint, fi_addr_t from, Match match, void* context, uint64_t flags) {
  PeekOptions options{.ignore = match.ignore};
  if (const int error = endpoint.FindSource(from, options.from)) return error;
  FiCompletionQueue* queue = endpoint.receive_queue();
  if (queue == nullptr) return Refuse(FI_ENOCQ, "a peek needs a completion queue for FI_RECV");
  if (!queue->HasRoom()) return -FI_EAGAIN;
  Completion completion{.context = ContextOf(context),
                        .tag = match.tag,
                        .endpoint = endpoint.id(),
                        .operation = Operation::kReceive,
                        .tagged = match.tagged};
  if ((flags & FI_PEEK) == 0) {
    const Status discarded = endpoint.library().Discard(LoadClaim(context));
    if (discarded.ok()) queue->Add(completion);
    return endpoint.Outcome(discarded, from);
  }

  options.tag = match.Tag();
  if ((flags & FI_CLAIM) != 0) options.then = PeekOptions::Then::kClaim;
  if ((flags & FI_DISCARD) != 0) options.then = PeekOptions::Then::kDiscard;
  const Result<MessageInfo> message = endpoint.library().Peek(options);
  if (message.ok()) {
    completion.size = completion.message_size = message->size;
    completion.tag = message->tag;
    completion.data = message->data.value_or(0);
    completion.has_data = message->data.has_value();
    completion.peer = message->peer;
    completion.user_id = message->user_id;
    if ((flags & FI_CLAIM) != 0) std::memcpy(context, &message->claim, sizeof(Claim));
  } else if (message.status().code() == ErrorCode::kNotFound) {
    completion.status = message.status();
  } else {
    return endpoint.Outcome(message.status(), from);
  }
  queue->Add(completion);
  return 0;
}

template <typename Message>
ssize_t ReceiveAny(fid_ep* handle, const Message& message, Match match, uint64_t flags) {
  const bool peeks = (flags & FI_PEEK) != 0;
  const bool claims = (flags & FI_CLAIM) != 0;
  const bool discards = (flags & FI_DISCARD) != 0;
  if ((flags & FI_MULTICAST) != 0 || (discards && !peeks && !claims)) return RefuseFlags(flags);
  if (claims && message.context == nullptr)
    return Refuse(FI_EINVAL, "FI_CLAIM needs an fi_context");
  const fi_addr_t from = claims && !peeks ? FI_ADDR_UNSPEC : message.addr;
  if (peeks || discards) return Probe(EndpointOf(handle), from, match, message.context, flags);
  const Claim claim = claims ? LoadClaim(message.context) : Claim::kNone;
  if (claims && claim == Claim::kNone) return Refuse(FI_EINVAL, "that context holds no claim");
  return PostReceive(handle, Pieces<void>(message.msg_iov, message.iov_count).get(), from, match,
                     message.context, flags, claim);
}

template <typename Message>
ssize_t SendAny(fid_ep* handle, const Message& message, Match match, uint64_t flags) {
  if (const int error = CheckTransmitFlags(flags)) return error;
  return PostSend(handle, Pieces<const void>(message.msg_iov, message.iov_count).get(),
                  message.addr, match, message.context, flags, message.data);
}

[[gnu::flatten]] ssize_t Receive(fid_ep* ep, void* buffer, size_t size, void* /*descriptor*/,
                                 fi_addr_t from, void* context) {
  return ReceiveOne(ep, {buffer, size}, from, kUntagged, context, ReceiveFlags(ep));
}

ssize_t ReceiveList(fid_ep* ep, const iovec* list, void** /*descriptors*/, size_t count,
                    fi_addr_t from, void* context) {
  return PostReceive(ep, Pieces<void>(list, count).get(), from, kUntagged, context,
                     ReceiveFlags(ep));
}

ssize_t ReceiveMessage(fid_ep* ep, const fi_msg* message, uint64_t flags) {
  return ReceiveAny(ep, *message, kUntagged, flags);
}

[[gnu::flatten]] ssize_t Send(fid_ep* ep, const void* buffer, size_t size, void* /*descriptor*/,
                              fi_addr_t to, void* context) {
  return SendWithDefaults(ep, {buffer, size}, to, kUntagged, context);
}

ssize_t SendList(fid_ep* ep, const iovec* list, void** /*descriptors*/, size_t count, fi_addr_t to,
                 void* context) {
  return PostSend(ep, Pieces<const void>(list, count).get(), to, kUntagged, context,
                  TransmitFlags(ep));
}

ssize_t SendMessage(fid_ep* ep, const fi_msg* message, uint64_t flags) {
  return SendAny(ep, *message, kUntagged, flags);
}

[[gnu::flatten]] ssize_t Inject(fid_ep* ep, const void* buffer, size_t size, fi_addr_t to) {
  return PostInject(ep, buffer, size, to, kUntagged);
}

ssize_t SendData(fid_ep* ep, const void* buffer, size_t size, void* /*descriptor*/, uint64_t data,
                 fi_addr_t to, void* context) {
  return SendWithDefaults(ep, {buffer, size}, to, kUntagged, context, data);
}

ssize_t InjectData(fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to) {
  return PostInject(ep, buffer, size, to, kUntagged, data);
}

[[gnu::flatten]] ssize_t TaggedReceive(fid_ep* ep, void* buffer, size_t size, void* /*descriptor*/,
                                       fi_addr_t from, uint64_t tag, uint64_t ignore,
                                       void* context) {
  return ReceiveOne(ep, {buffer, size}, from, {true, tag, ignore}, context, TaggedReceiveFlags(ep));
}

ssize_t TaggedReceiveList(fid_ep* ep, const iovec* list, void** /*descriptors*/, size_t count,
                          fi_addr_t from, uint64_t tag, uint64_t ignore, void* context) {
  return PostReceive(ep, Pieces<void>(list, count).get(), from, {true, tag, ignore}, context,
                     TaggedReceiveFlags(ep));
}

ssize_t TaggedReceiveMessage(fid_ep* ep, const fi_msg_tagged* message, uint64_t flags) {
  return ReceiveAny(ep, *message, {true, message->tag, message->ignore}, flags);
}

[[gnu::flatten]] ssize_t TaggedSend(fid_ep* ep, const void* buffer, size_t size,
                                    void* /*descriptor*/, fi_addr_t to, uint64_t tag,
                                    void* context) {
  return SendWithDefaults(ep, {buffer, size}, to, {true, tag}, context);
}

ssize_t TaggedSendList(fid_ep* ep, const iovec* list, void** /*descriptors*/, size_t count,
                       fi_addr_t to, uint64_t tag, void* context) {
  return PostSend(ep, Pieces<const void>(list, count).get(), to, {true, tag}, context,
                  TransmitFlags(ep));
}

ssize_t TaggedSendMessage(fid_ep* ep, const fi_msg_tagged* message, uint64_t flags) {
  return SendAny(ep, *message, {true, message->tag}, flags);
}

[[gnu::flatten]] ssize_t TaggedInject(fid_ep* ep, const void* buffer, size_t size, fi_addr_t to,
                                      uint64_t tag) {
  return PostInject(ep, buffer, size, to, {true, tag});
}

[[gnu::flatten]] ssize_t TaggedSendData(fid_ep* ep, const void* buffer, size_t size,
                                        void* /*descriptor*/, uint64_t data, fi_addr_t to,
                                        uint64_t tag, void* context) {
  return SendWithDefaults(ep, {buffer, size}, to, {true, tag}, context, data);
}

[[gnu::flatten]] ssize_t TaggedInjectData(fid_ep* ep, const void* buffer, size_t size,
                                          uint64_t data, fi_addr_t to, uint64_t tag) {
  return PostInject(ep, buffer, size, to, {true, tag}, data);
}

constexpr OpsTable<fi_ops_msg> kMessageOps({
    .recv = Entry<&Receive>::Call,
    .recvv = Entry<&ReceiveList>::Call,
    .recvmsg = Entry<&ReceiveMessage>::Call,
    .send = Entry<&Send>::Call,
    .sendv = Entry<&SendList>::Call,
    .sendmsg = Entry<&SendMessage>::Call,
    .inject = Entry<&Inject>::Call,
    .senddata = Entry<&SendData>::Call,
    .injectdata = Entry<&InjectData>::Call,
});
constexpr OpsTable<fi_ops_tagged> kTaggedOps({
    .recv = Entry<&TaggedReceive>::Call,
    .recvv = Entry<&TaggedReceiveList>::Call,
    .recvmsg = Entry<&TaggedReceiveMessage>::Call,
    .send = Entry<&TaggedSend>::Call,
    .sendv = Entry<&TaggedSendList>::Call,
    .sendmsg = Entry<&TaggedSendMessage>::Call,
    .inject = Entry<&TaggedInject>::Call,
    .senddata = Entry<&TaggedSendData>::Call,
    .injectdata = Entry<&TaggedInjectData>::Call,
});

}  // namespace

fi_ops_msg* MessageOps() { return kMessageOps.get(); }
fi_ops_tagged* TaggedOps() { return kTaggedOps.get(); }

}  // namespace weft::fi
