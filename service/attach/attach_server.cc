#include "service/attach/attach_server.h"

#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <map>
#include <thread>

#include "dataplane/base/check.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/base/system_error.h"
#include "dataplane/gateway/node.h"
#include "service/attach/attach_listener.h"
#include "service/attach/pod_sockets.h"
#include "service/attach/request_dispatcher.h"
#include "service/attach/unattached_sockets.h"
#include "service/resources/model/errors.h"
#include "service/resources/programs/program_attachments.h"
#include "service/resources/resource_manager.h"

namespace weft {
namespace {

using attach::AttachListener;
using attach::Client;
using attach::PodSockets;
using resources::StartFailure;

// At each tick the server looks for dropped locks, and tries again what found no room.
constexpr std::chrono::milliseconds kTick(50);
// A listener's token in epoll is its index, and the clients' tokens follow those.
constexpr uint64_t kStopToken = ~uint64_t{0};
constexpr uint64_t kPodsToken = kStopToken - 1;

}  // namespace

// The server's thread only moves packets. It never waits for a client, a resource or a poller.
class AttachServer::Impl {
 public:
  Impl(AttachServerOptions& options, resources::ResourceManager& resources, Node& node,
       Peering& peering, attach::TicketSigner signer, attach::LockFiles locks)
      : programs_(resources.attachments()),
        shared_(resources.shared()),
        node_(node),
        endpoints_(resources.endpoints(), resources.lookup(), std::move(options.on_resuming)),
        attachments_(programs_, resources.lookup(), shared_, endpoints_, std::move(signer),
                     std::move(locks)),
        names_(resources.endpoints(), resources.program_regions(), resources.lookup(), peering),
        dispatcher_(programs_, resources.program_regions(), resources.drafts(), attachments_,
                    endpoints_, names_) {
    shared_.SetCapacity(Shared::kAttachments, options.max_attachments);
    programs_.OnRevoked([this](const Revocation& revocation) {
      endpoints_.AwaitOpeners();
      if (revocation.endpoint == 0) return attachments_.Revoke(revocation.attachment);
      endpoints_.Revoke(revocation.endpoint, revocation.reason);
    });
    node_.OnEndpointBroken([this](EndpointId id, const std::string& reason) {
      endpoints_.AwaitOpeners();
      endpoints_.CloseBroken(id, reason);
    });
  }

  ~Impl() {
    Stop();
    node_.OnEndpointBroken(nullptr);
    programs_.OnRevoked(nullptr);
  }

  Status Serve(const std::vector<std::filesystem::path>& sockets,
               const std::filesystem::path& pod_dir) {
    if (!epoll_.valid() || !stop_.valid() || !Watch(stop_.get(), EPOLLIN, kStopToken)) {
      return SystemError("starting the attach service");
    }
    for (const std::filesystem::path& path : sockets) {
      WEFT_ASSIGN_OR_RETURN(std::unique_ptr<AttachListener> listener, AttachListener::Open(path));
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
    for (const auto& [token, client] : clients_) {
      if (client->attachment.id == 0) continue;
      client->socket.Send(attach::EncodeEvent(attach::Restarting{})).IgnoreError();
      client->socket.FlushLast();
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
      const bool ticking = reserved || !accepting_ || !paused_.empty();
      if (ticking && Now() >= next_tick) {
        next_tick = Now() + kTick;
        if (reserved) dispatcher_.CheckReservations();
        SetAccepting(true);
        for (const auto& client : std::exchange(paused_, {})) client->socket.Proceed();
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

  // Clients that cannot be accepted now wait in the listener's backlog.
  void PauseAccepting(std::string_view why) {
    SetAccepting(false);
    if (const auto skipped = pause_log_.Admit()) {
      spdlog::warn("new programs must wait to attach: {}{}", why, *skipped);
    }
  }

  Result<PodSockets::Accepted> NextClient(uint64_t listener) {
    if (listener == kPodsToken) return pods_->Accept();
    WEFT_ASSIGN_OR_RETURN(UniqueFd socket, listeners_[listener]->Accept());
    return PodSockets::Accepted{.socket = std::move(socket)};
  }

  void Accept(uint64_t listener) {
    if (unattached_.IsFull()) {
      const std::optional<uint64_t> idle = unattached_.ChooseToClose();
      if (!idle) return PauseAccepting("many others are attaching");
      Close(*idle);
    }
    Result<PodSockets::Accepted> accepted = NextClient(listener);
    if (!accepted.ok()) {
      if (accepted.status().code() != ErrorCode::kTryAgain)
        PauseAccepting(accepted.status().message());
      return;
    }
    const uint64_t token = next_token_++;
    if (!Watch(accepted->socket.get(), 0, token)) {
      return PauseAccepting(SystemError("accepting").message());
    }
    clients_[token] = std::make_shared<Client>(std::move(accepted->socket), epoll_.get(), token,
                                               std::move(accepted->origin));
    unattached_.Add(token, clients_[token]);
  }

  void Service(uint64_t token, uint32_t events) {
    const auto found = clients_.find(token);
    if (found == clients_.end()) return;
    attach::ClientSocket& socket = found->second->socket;
    bool open = (events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR)) == 0;
    if (open && (events & EPOLLOUT) != 0) open = socket.Flush();
    if (open && (events & EPOLLIN) != 0) open = Read(found->second);
    if (!open) Close(token);
  }

  // Returns false if the socket is of no more use.
  bool Read(const std::shared_ptr<Client>& client) {
    ForgetReadPackets(*client);
    // Reading a request opens its descriptors, so it waits in its socket until there is room.
    std::optional<Holding> place = Holding();
    if (client->admitted) {
      place = shared_.TryTake(client->attachment.fabric.id, Shared::kPassingRequests);
    }
    if (!place) {
      client->socket.Pause();
      paused_.push_back(client);
      return true;
    }
    Result<Packet> packet = client->socket.Receive();
    if (!packet.ok()) return packet.status().code() == ErrorCode::kTryAgain;
    if (packet->fds.empty()) place = Holding();
    dispatcher_.OnPacket(client, *std::move(packet), *std::move(place));
    return true;
  }

  // Nothing tells us when a client reads its packets. A client that lacks room for descriptors asks
  // again, so we look then.
  void ForgetReadPackets(Client& asker) {
    asker.socket.ForgetRead();
    if (Now() < next_sweep_) return;
    next_sweep_ = Now() + kTick;
    for (const auto& [token, client] : clients_) client->socket.ForgetRead();
  }

  void Close(uint64_t token) {
    std::shared_ptr<Client> client = std::move(clients_.extract(token).mapped());
    unattached_.Remove(token);
    client->socket.HangUp();
    client->socket.StopWatching();
    dispatcher_.OnHangUp(std::move(client));
  }

  resources::ProgramAttachments& programs_;
  SharedResources& shared_;
  Node& node_;
  const UniqueFd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  const UniqueFd stop_{eventfd(0, EFD_CLOEXEC)};
  attach::Endpoints endpoints_;
  attach::Attachments attachments_;
  attach::Names names_;
  attach::RequestDispatcher dispatcher_;

  // Only the server's thread touches the members below while it runs.
  std::vector<std::unique_ptr<AttachListener>> listeners_;
  std::unique_ptr<PodSockets> pods_;
  std::map<uint64_t, std::shared_ptr<Client>> clients_;
  attach::UnattachedSockets unattached_;
  std::vector<std::shared_ptr<Client>> paused_;
  uint64_t next_token_ = 0;
  bool accepting_ = true;
  Instant next_sweep_;
  LogLimiter pause_log_{std::chrono::minutes(1), 1};
  std::thread thread_;
};

absl::StatusOr<std::unique_ptr<AttachServer>> AttachServer::Start(
    AttachServerOptions options, resources::ResourceManager& resources, Node& node,
    Peering& peering) {
  Result<attach::TicketSigner> signer = attach::TicketSigner::Open(options.key_file);
  if (!signer.ok()) return StartFailure(signer.status());
  Result<attach::LockFiles> locks = attach::LockFiles::Open(options.lock_dir);
  if (!locks.ok()) return StartFailure(locks.status());
  auto impl = std::make_unique<Impl>(options, resources, node, peering, *std::move(signer),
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
