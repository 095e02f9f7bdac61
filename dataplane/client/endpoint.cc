#include "weft/endpoint.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/client/handles.h"

namespace weft {
namespace internal {

Result<std::unique_ptr<EndpointState>> EndpointState::Open(std::shared_ptr<Attachment> attachment,
                                                           const attach::OpenEndpoint& request) {
  WEFT_ASSIGN_OR_RETURN(auto files, EndpointFiles::Create());
  WEFT_ASSIGN_OR_RETURN(auto reply, attachment->OpenEndpoint(request, files));
  const attach::Hello::Reply welcome = attachment->welcome();
  EngineConfig config{
      .name = std::move(reply.name),
      .address = {.gateway = welcome.gateway, .fabric = welcome.fabric, .endpoint = reply.id},
      .capabilities = reply.capabilities,
      .send_queue_size = reply.send_queue_size,
      .receive_queue_size = reply.receive_queue_size,
      .max_unexpected_bytes = welcome.max_unexpected_bytes,
      .max_unexpected_messages = welcome.max_unexpected_messages,
      .direct_local = welcome.direct_local != 0,
      .uplink = &files->uplink,
      .uplink_fd = files->uplink_fd.get(),
      .doorbell = files->doorbell.get(),
      .epoll = files->epoll.get(),
      .mailbox = &*files->mailbox,
      .regions = &attachment->regions(),
      .ask_for_introduction =
          std::bind_front(&Attachment::AskForIntroduction, attachment.get(), reply.id)};
  return std::make_unique<EndpointState>(std::move(attachment), std::move(files),
                                         std::move(config));
}

}  // namespace internal

namespace {

using internal::IsOpen;

[[gnu::cold]] Status NotOpen() { return internal::NotOpen("endpoint"); }

}  // namespace

Endpoint::Endpoint() = default;
Endpoint::Endpoint(std::unique_ptr<internal::EndpointState> state) : state_(std::move(state)) {}
Endpoint::Endpoint(Endpoint&&) noexcept = default;
Endpoint::~Endpoint() { Close().IgnoreError(); }

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  Endpoint old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

const std::string& Endpoint::name() const {
  return state_ != nullptr ? state_->engine().config().name : internal::NoName();
}

Address Endpoint::address() const {
  return state_ != nullptr ? state_->engine().config().address.ToPublic() : Address();
}

Result<Peer> Endpoint::Resolve(std::string_view name, Timeout timeout) {
  if (!IsOpen(state_)) return NotOpen();
  const Instant deadline = After(Now(), timeout);
  Duration pause = std::chrono::microseconds(250);
  for (;;) {
    const auto found = state_->attachment().Resolve(std::string(name), deadline);
    Status status = found.status();
    if (found.ok()) {
      WEFT_ASSIGN_OR_RETURN(const Peer peer, state_->engine().AddPeer(found->address, found->name));
      // The gateway may not have noticed yet a death that we have.
      status = state_->engine().CheckAlive(peer);
      if (status.ok()) return peer;
    }
    const ErrorCode code = status.code();
    const bool may_appear = code == ErrorCode::kNotFound || code == ErrorCode::kPeerGone ||
                            code == ErrorCode::kPeerUnreachable;
    if (!may_appear || Now() >= deadline) return status;
    // Whoever we are waiting for may be waiting for what we have sent.
    state_->engine().Pause(std::min(pause, deadline - Now()));
    pause = std::min<Duration>(2 * pause, std::chrono::milliseconds(50));
  }
}

Result<Peer> Endpoint::Resolve(const Address& address) {
  if (!IsOpen(state_)) return NotOpen();
  return state_->engine().AddPeer(EndpointAddress::From(address), {});
}

Result<PeerInfo> Endpoint::Describe(Peer peer) const {
  if (!IsOpen(state_)) return NotOpen();
  return state_->engine().Describe(peer);
}

Status Endpoint::Send(Peer to, const ConstBuffers& buffers, const SendOptions& options) {
  const ConstBuffer message = buffers.single();
  if (!IsOpen(state_)) return NotOpen();
  return state_->engine().Send(to, {message.data(), message.size()}, options);
}

Status Endpoint::Receive(const Buffers& buffers, const ReceiveOptions& options) {
  const Buffer into = buffers.single();
  if (!IsOpen(state_)) return NotOpen();
  return state_->engine().Receive({into.data(), into.size()}, options);
}

Status Endpoint::Read(const Target& target, const Buffers& buffers, const RmaOptions& options) {
  const Region& from = *target.region_;
  const uint64_t offset = target.first_.address;
  const Buffer into = buffers.single();
  if (!IsOpen(state_)) return NotOpen();
  if (!IsOpen(from.state_)) return internal::NotOpen("region");
  return state_->engine().ReadOrWrite(Operation::kRead, from.state_->handle(), offset,
                                      {into.data(), into.size()}, options);
}

Status Endpoint::Write(const Target& target, const ConstBuffers& buffers,
                       const RmaOptions& options) {
  const Region& to = *target.region_;
  const uint64_t offset = target.first_.address;
  const ConstBuffer from = buffers.single();
  if (!IsOpen(state_)) return NotOpen();
  if (!IsOpen(to.state_)) return internal::NotOpen("region");
  return state_->engine().ReadOrWrite(Operation::kWrite, to.state_->handle(), offset,
                                      {const_cast<std::byte*>(from.data()), from.size()}, options);
}

size_t Endpoint::Poll(std::span<Completion> completions) {
  return IsOpen(state_) ? state_->engine().Poll(completions) : 0;
}

size_t Endpoint::Wait(std::span<Completion> completions, Timeout timeout) {
  return IsOpen(state_) ? state_->engine().Wait(completions, timeout) : 0;
}

Completion Endpoint::Wait(Timeout timeout) {
  Completion completion;
  if (Wait({&completion, 1}, timeout) == 0) {
    completion.status = IsOpen(state_) ? state_->engine().ExplainSilence() : NotOpen();
  }
  return completion;
}

Status Endpoint::Close(Timeout linger) {
  Status status;
  if (IsOpen(state_)) {
    status = state_->engine().Shutdown(linger);
    Status closed = state_->attachment().CloseEndpoint(state_->engine().config().address.endpoint);
    if (!closed.ok()) status = std::move(closed);
  }
  internal::Drop(state_);
  return status;
}

}  // namespace weft
