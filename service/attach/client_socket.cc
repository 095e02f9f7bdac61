#include "service/attach/client_socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/system_error.h"

namespace weft::attach {
namespace {

// Descriptors that sit unread in a socket count against the sender's limit, so each client gets
// room for only some dozens of packets.
constexpr int kSendBufferBytes = 32 * kKiB;

}  // namespace

ClientSocket::ClientSocket(UniqueFd socket, int epoll, uint64_t token)
    : socket_(std::move(socket)), epoll_(epoll), token_(token) {
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof kSendBufferBytes);
  UpdateInterest();
}

Status ClientSocket::Send(const std::string& bytes, std::span<const int> fds) {
  const std::lock_guard lock(mutex_);
  if (outbox_.empty()) {
    Status sent = Transmit(bytes, fds);
    if (sent.code() != ErrorCode::kTryAgain) return sent;
  }
  Packet packet{.bytes = bytes};
  for (const int fd : fds) {
    if (!packet.fds.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 0)).valid()) {
      return SystemError("keeping a descriptor for the client");
    }
  }
  outbox_.push_back(std::move(packet));
  UpdateInterest();
  return {};
}

Status ClientSocket::SendIfReading(const std::string& bytes, std::span<const int> fds) {
  const std::lock_guard lock(mutex_);
  if (!outbox_.empty()) return {ErrorCode::kTryAgain, "the socket is full"};
  if (shared_ != nullptr && !fds.empty() && !shared_->TryTake(fabric_, Shared::kUnreadPackets)) {
    return {ErrorCode::kTryAgain, "the fabric's programs have left too much unread"};
  }
  return Transmit(bytes, fds);
}

bool ClientSocket::IsFull() const {
  const std::lock_guard lock(mutex_);
  return !outbox_.empty();
}

Status ClientSocket::Transmit(const std::string& bytes, std::span<const int> fds) {
  Status sent = SendPacket(socket_.get(), bytes, fds);
  if (sent.ok() && !fds.empty() && shared_ != nullptr) {
    shared_->Force(unread_, fabric_, {{Shared::kUnreadPackets, ++unread_packets_}});
  }
  return sent;
}

void ClientSocket::ChargeTo(SharedResources& shared, FabricId fabric) {
  const std::lock_guard lock(mutex_);
  shared_ = &shared;
  fabric_ = fabric;
}

void ClientSocket::ForgetRead() {
  const std::lock_guard lock(mutex_);
  int unread_bytes = 0;
  if (unread_packets_ == 0 || ioctl(socket_.get(), SIOCOUTQ, &unread_bytes) != 0 ||
      unread_bytes != 0) {
    return;
  }
  unread_packets_ = 0;
  unread_ = {};
}

Result<Packet> ClientSocket::Receive() {
  Result<Packet> packet = ReceivePacket(socket_.get());
  if (packet.ok()) Pause();
  return packet;
}

void ClientSocket::Pause() {
  const std::lock_guard lock(mutex_);
  handling_ = true;
  has_spoken_ = true;
  UpdateInterest();
}

bool ClientSocket::AwaitsAnswer() const {
  const std::lock_guard lock(mutex_);
  pollfd watch{.fd = socket_.get(), .events = POLLIN};
  return handling_ || (!has_spoken_ && poll(&watch, 1, 0) > 0);
}

void ClientSocket::Proceed() {
  const std::lock_guard lock(mutex_);
  handling_ = false;
  UpdateInterest();
}

bool ClientSocket::Flush() {
  const std::lock_guard lock(mutex_);
  for (; !outbox_.empty(); outbox_.pop_front()) {
    std::vector<int> fds;
    for (const UniqueFd& fd : outbox_.front().fds) fds.push_back(fd.get());
    const Status sent = Transmit(outbox_.front().bytes, fds);
    if (!sent.ok()) return sent.code() == ErrorCode::kTryAgain;
  }
  UpdateInterest();
  return true;
}

void ClientSocket::FlushLast() {
  const int room = 4 * kSendBufferBytes;
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  Flush();
}

void ClientSocket::HangUp() const { shutdown(socket_.get(), SHUT_RDWR); }

Result<uint32_t> ClientSocket::user_id() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return SystemError("asking for the program's user id");
  }
  return peer.uid;
}

bool ClientSocket::hung_up() const {
  pollfd watch{.fd = socket_.get(), .events = POLLRDHUP};
  return poll(&watch, 1, 0) > 0;
}

void ClientSocket::StopWatching() const {
  epoll_ctl(epoll_, EPOLL_CTL_DEL, socket_.get(), nullptr);
}

void ClientSocket::UpdateInterest() {
  uint32_t interest = EPOLLRDHUP;
  if (!outbox_.empty()) {
    interest |= EPOLLOUT;
  } else if (!handling_) {
    interest |= EPOLLIN;
  }
  if (std::exchange(interest_, interest) == interest) return;
  epoll_event event{.events = interest, .data = {.u64 = token_}};
  // This fails only once the socket thread has seen the hang-up, and stopped watching.
  epoll_ctl(epoll_, EPOLL_CTL_MOD, socket_.get(), &event);
}

}  // namespace weft::attach
