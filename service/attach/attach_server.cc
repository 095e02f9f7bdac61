#include "service/attach/attach_server.h"

#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <map>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/poller/poller.h"
#include "service/attach/dispatcher.h"
#include "service/attach/listener.h"
#include "service/attach/pod_sockets.h"
#include "service/resources/errors.h"

namespace weft {
namespace {

using attach::Listener;
using attach::PodSockets;
using attach::Session;
using resources::StartFailure;

// Room beyond the attachments, so that a program can be told that there are too many.
constexpr size_t kSpareConnections = 1024;
// Once that is used up, a connection that has not attached for this long is closed.
constexpr std::chrono::seconds kTimeToAttach(2);
// How often dropped locks are looked for, and accepting is tried again after it failed.
constexpr std::chrono::milliseconds kTick(50);
// Epoll's tokens: a listener's is its index, and the sessions' follow.
constexpr uint64_t kStopToken = ~uint64_t{0};
constexpr uint64_t kPodsToken = kStopToken - 1;

}  // namespace

// Its thread moves packets and never waits for a client, the resource manager or the poller.
class AttachServer::Impl {
 public:
  Impl(AttachServerOptions& options, ResourceManager& resources, Poller& poller, Peering& peering,
       attach::TicketSigner signer, attach::LockFiles locks)
      : resources_(resources),
        poller_(poller),
        max_connections_(options.max_attachments + kSpareConnections),
        endpoints_(resources, std::move(options.on_resuming)),
        attachments_(resources, endpoints_, std::move(signer), std::move(locks),
                     options.max_attachments),
        names_(resources, peering),
        dispatcher_(resources, attachments_, endpoints_, names_) {
    resources_.OnRevoked([this](const Revocation& revocation) {
      endpoints_.AwaitOpeners();
      if (revocation.endpoint == 0) return attachments_.Revoke(revocation.attachment);
      endpoints_.Revoke(revocation.endpoint, revocation.reason);
    });
    poller_.OnEndpointBroken([this](EndpointId id, const std::string& reason) {
      endpoints_.AwaitOpeners();
      endpoints_.CloseBroken(id, reason);
    });
  }

  ~Impl() {
    Stop();
    poller_.OnEndpointBroken(nullptr);
    resources_.OnRevoked(nullptr);
  }

  Status Serve(const std::vector<std::filesystem::path>& sockets,
               const std::filesystem::path& pod_dir) {
    if (!epoll_.valid() || !stop_.valid() || !Watch(stop_.get(), EPOLLIN, kStopToken)) {
      return SystemError("starting the attach service");
    }
    for (const std::filesystem::path& path : sockets) {
      WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Listener::Open(path));
      if (!Watch(listener->fd(), EPOLLIN, next_token_++)) return SystemError("watching a socket");
      listeners_.push_back(std::move(listener));
    }
    if (!pod_dir.empty()) {
      const auto on_named = std::bind_front(&attach::Attachments::OnPodNamed, &attachments_);
      WEFT_ASSIGN_OR_RETURN(pods_, PodSockets::Start(pod_dir, on_named));
      if (!Watch(pods_->fd(), EPOLLIN, kPodsToken))
        return SystemError("watching the pods' sockets");
    }
    thread_ = std::thread([this] { Run(); });
    return {};
  }

  void Stop() {
    if (!thread_.joinable()) return;
    eventfd_write(stop_.get(), 1);
    thread_.join();
    listeners_.clear();
    pods_.reset();
    dispatcher_.Stop();
    for (const auto& [token, session] : sessions_) {
      if (session->attachment.id == 0) continue;
      session->connection.Send(attach::EncodeEvent(attach::Restarting{})).IgnoreError();
      session->connection.FlushLast();
    }
  }

  AttachmentCounts counts() const {
    return {.attached = attachments_.live_count(), .reserved = attachments_.reserved_count()};
  }

 private:
  bool Watch(int fd, uint32_t events, uint64_t token, int operation = EPOLL_CTL_ADD) {
    epoll_event event{.events = events, .data = {.u64 = token}};
    return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
  }

  void Run() {
    pthread_setname_np(pthread_self(), "weft-attach");
    std::array<epoll_event, 64> events{};
    for (Instant next_tick = Now();;) {
      const bool reserved = attachments_.reserved_count() > 0;
      const bool ticking = reserved || !accepting_;
      if (ticking && Now() >= next_tick) {
        next_tick = Now() + kTick;
        if (reserved) dispatcher_.CheckReservations();
        SetAccepting(true);
      }
      const int count =
          epoll_wait(epoll_.get(), events.data(), events.size(), ticking ? kTick.count() : -1);
      for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
        const uint64_t token = event.data.u64;
        if (token == kStopToken) return;
        if (token < listeners_.size() || token == kPodsToken) {
          Accept(token);
        } else {
          Service(token, event.events);
        }
      }
    }
  }

  void SetAccepting(bool accepting) {
    if (std::exchange(accepting_, accepting) == accepting) return;
    for (size_t index = 0; index < listeners_.size(); ++index) {
      Watch(listeners_[index]->fd(), accepting ? uint32_t{EPOLLIN} : 0, index, EPOLL_CTL_MOD);
    }
    if (pods_) Watch(pods_->fd(), accepting ? uint32_t{EPOLLIN} : 0, kPodsToken, EPOLL_CTL_MOD);
  }

  // Those that we cannot take now wait in the listener's backlog.
  void PauseAccepting(std::string_view why) {
    SetAccepting(false);
    if (Now() < next_warning_) return;
    next_warning_ = Now() + std::chrono::minutes(1);
    spdlog::warn("new programs must wait to attach: {}", why);
  }

  Result<PodSockets::Client> NextClient(uint64_t listener) {
    if (listener == kPodsToken) return pods_->Accept();
    WEFT_ASSIGN_OR_RETURN(UniqueFd socket, listeners_[listener]->Accept());
    return PodSockets::Client{.socket = std::move(socket)};
  }

  void Accept(uint64_t listener) {
    if (sessions_.size() >= max_connections_) {
      const Instant too_old = Now() - kTimeToAttach;
      for (const auto& [token, session] : sessions_) {
        if (!session->admitted && session->accepted_at < too_old) session->connection.HangUp();
      }
      return PauseAccepting("too many are connected");
    }
    Result<PodSockets::Client> client = NextClient(listener);
    if (!client.ok()) {
      if (client.status().code() != ErrorCode::kTryAgain) PauseAccepting(client.status().message());
      return;
    }
    const uint64_t token = next_token_++;
    if (!Watch(client->socket.get(), 0, token)) {
      return PauseAccepting(SystemError("accepting").message());
    }
    sessions_[token] = std::make_shared<Session>(std::move(client->socket), epoll_.get(), token,
                                                 std::move(client->origin));
  }

  void Service(uint64_t token, uint32_t events) {
    const auto found = sessions_.find(token);
    if (found == sessions_.end()) return;
    attach::Connection& connection = found->second->connection;
    bool open = (events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR)) == 0;
    if (open && (events & EPOLLOUT) != 0) open = connection.Flush();
    if (open && (events & EPOLLIN) != 0) {
      Result<Packet> packet = connection.Receive();
      open = packet.ok() || packet.status().code() == ErrorCode::kTryAgain;
      if (packet.ok()) dispatcher_.OnPacket(found->second, *std::move(packet));
    }
    if (open) return;
    connection.HangUp();
    connection.StopWatching();
    dispatcher_.OnHangUp(std::move(found->second));
    sessions_.erase(found);
  }

  ResourceManager& resources_;
  Poller& poller_;
  const size_t max_connections_;
  const UniqueFd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  const UniqueFd stop_{eventfd(0, EFD_CLOEXEC)};
  attach::Endpoints endpoints_;
  attach::Attachments attachments_;
  attach::Names names_;
  attach::Dispatcher dispatcher_;

  // The thread's own, while it runs.
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::unique_ptr<PodSockets> pods_;
  std::map<uint64_t, std::shared_ptr<Session>> sessions_;
  uint64_t next_token_ = 0;
  bool accepting_ = true;
  Instant next_warning_;
  std::thread thread_;
};

absl::StatusOr<std::unique_ptr<AttachServer>> AttachServer::Start(AttachServerOptions options,
                                                                  ResourceManager& resources,
                                                                  Poller& poller,
                                                                  Peering& peering) {
  Result<attach::TicketSigner> signer = attach::TicketSigner::Open(options.key_file);
  if (!signer.ok()) return StartFailure(signer.status());
  Result<attach::LockFiles> locks = attach::LockFiles::Open(options.lock_dir);
  if (!locks.ok()) return StartFailure(locks.status());
  auto impl = std::make_unique<Impl>(options, resources, poller, peering, *std::move(signer),
                                     *std::move(locks));
  if (const Status serving = impl->Serve(options.sockets, options.pod_dir); !serving.ok()) {
    return StartFailure(serving);
  }
  return std::unique_ptr<AttachServer>(new AttachServer(std::move(impl)));
}

AttachServer::AttachServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
AttachServer::~AttachServer() = default;

void AttachServer::Stop() { impl_->Stop(); }

AttachmentCounts AttachServer::counts() const { return impl_->counts(); }

}  // namespace weft
