#include "dataplane/library/client/gateway_socket.h"

#include <sys/eventfd.h>

#include <optional>

#include "dataplane/base/check.h"
#include "dataplane/base/unix_socket.h"

namespace weft {
namespace {

constexpr size_t kPacketsPerCall = 64;

Status Disconnected() { return {ErrorCode::kGatewayUnavailable, "the gateway closed its socket"}; }

}  // namespace

Status GatewaySocket::Connect(const std::string& path) {
  const DescriptorGuard guard;
  spare_.Reset();
  WEFT_ASSIGN_OR_RETURN(UniqueFd socket, ConnectUnix(path));
  socket_ = PrivateFd(std::move(socket));
  return {};
}

void GatewaySocket::Disconnect() {
  {
    const DescriptorGuard guard;
    socket_.Reset();
    if (!spare_.valid()) spare_ = PrivateFd(UniqueFd(eventfd(0, EFD_CLOEXEC)));
  }
  attach::Decoder nothing({});
  for (const auto& [number, handler] : std::exchange(unanswered_, {})) {
    handler(Disconnected(), nothing, {}, false);
  }
}

Status GatewaySocket::Malformed() {
  return {ErrorCode::kProtocolError, "the gateway sent a malformed reply"};
}

uint32_t GatewaySocket::NextNumber() { return ++last_number_ != 0 ? last_number_ : ++last_number_; }

Status GatewaySocket::SendBytes(uint32_t number, const std::string& bytes, std::span<const int> fds,
                                ReplyHandler handler) {
  if (!socket_.valid()) return Disconnected();
  Status sent = SendPacket(socket_.get(), bytes, fds);
  if (sent.ok()) unanswered_.emplace(number, std::move(handler));
  return sent.code() == ErrorCode::kClosed ? Disconnected() : sent;
}

bool GatewaySocket::Receive(const EventHandler& on_event) {
  for (size_t i = 0; i < kPacketsPerCall; ++i) {
    std::optional<DescriptorGuard> guard(std::in_place);
    Result<Packet> packet = ReceivePacket(socket_.get());
    if (!packet.ok()) return packet.status().code() == ErrorCode::kTryAgain;
    std::vector<PrivateFd> fds;
    fds.reserve(packet->fds.size());
    for (UniqueFd& fd : packet->fds) fds.emplace_back(std::move(fd));
    guard.reset();

    attach::Decoder decoder(packet->bytes);
    attach::Header header;
    if (!decoder.Read(header)) return false;
    if (header.request == 0) {
      on_event(header.type, decoder, std::move(fds));
    } else if (auto request = unanswered_.extract(header.request)) {
      attach::ReplyStatus status;
      request.mapped()(decoder.Read(status) ? Status(status.code, status.message) : Malformed(),
                       decoder, std::move(fds), packet->fds_lost);
    }
  }
  return true;
}

}  // namespace weft
