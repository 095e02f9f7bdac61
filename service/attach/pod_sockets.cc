#include "service/attach/pod_sockets.h"

#include <poll.h>
#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include <array>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"

namespace weft::attach {
namespace {

// The directory is scanned this often while it is missing, cannot be watched or is not all served.
constexpr int kRetryMilliseconds = 200;
constexpr uint32_t kChanges = IN_CREATE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE | IN_DELETE_SELF;

}  // namespace

Result<std::unique_ptr<PodSockets>> PodSockets::Start(const std::filesystem::path& pod_dir,
                                                      NameObserver on_named) {
  std::unique_ptr<PodSockets> sockets(new PodSockets(pod_dir, std::move(on_named)));
  if (!sockets->epoll_.valid() || !sockets->stop_.valid()) {
    return SystemError("starting the pods' sockets");
  }
  sockets->Refresh();
  sockets->thread_ = std::thread(&PodSockets::Run, sockets.get());
  return sockets;
}

PodSockets::PodSockets(const std::filesystem::path& pod_dir, NameObserver on_named)
    : directory_(pod_dir),
      on_named_(std::move(on_named)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

PodSockets::~PodSockets() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

Result<PodSockets::Accepted> PodSockets::Accept() {
  const std::lock_guard lock(mutex_);
  epoll_event event{};
  if (epoll_wait(epoll_.get(), &event, 1, 0) != 1) return Status(ErrorCode::kTryAgain, "no client");
  const Socket& ready = *static_cast<const Socket*>(event.data.ptr);
  WEFT_ASSIGN_OR_RETURN(UniqueFd socket, ready.listener->Accept());
  return Accepted{std::move(socket), ready.origin};
}

void PodSockets::Run() {
  pthread_setname_np(pthread_self(), "weft-pods");
  while (true) {
    std::array<pollfd, 2> waits = {{{stop_.get(), POLLIN}, {changes_.get(), POLLIN}}};
    poll(waits.data(), waits.size(), settled_ ? -1 : kRetryMilliseconds);
    if (waits[0].revents != 0) return;
    std::array<char, 4096> events{};
    while (changes_.valid() && read(changes_.get(), events.data(), events.size()) > 0) {
    }
    Refresh();
  }
}

void PodSockets::Refresh() {
  // A node may have run out of inotify instances or watches, and then periodic scans take over.
  if (!changes_.valid()) changes_.Reset(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  const bool watching = inotify_add_watch(changes_.get(), directory_.path().c_str(), kChanges) >= 0;
  const Status followed = Follow();
  settled_ = watching && followed.ok();
  if (!followed.ok() && followed.message() != last_problem_) {
    const bool denied = followed.code() == ErrorCode::kPermissionDenied;
    spdlog::warn("not every pod is served in full: {}{}", followed.message(),
                 denied ? ". Run the device plugin with the gateway's group" : "");
  }
  last_problem_ = followed.message();
}

Status PodSockets::Follow() {
  WEFT_ASSIGN_OR_RETURN(const auto allocations, directory_.List());
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(sockets_, [&](const auto& entry) {
      if (allocations.contains(entry.first)) return false;
      epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, entry.second.listener->fd(), nullptr);
      return true;
    });
  }
  Status first_problem;
  for (const auto& [id, has_pod] : allocations) {
    Status served = Serve(id, has_pod);
    if (first_problem.ok()) first_problem = std::move(served);
  }
  return first_problem;
}

Status PodSockets::Serve(const kubelet::AllocationId& id, bool has_pod) {
  const auto known = sockets_.find(id);
  const auto origin =
      known != sockets_.end() ? known->second.origin : std::make_shared<PodOrigin>();
  Status status;
  if (has_pod && origin->name().empty()) {
    origin->set_name(directory_.ReadPod(id));
    if (origin->name().empty()) {
      status = {ErrorCode::kDataLoss, "cannot read the pod of " + directory_.PathOf(id).string()};
    } else if (known != sockets_.end()) {
      on_named_(*origin);
    }
  }
  if (known != sockets_.end()) return status;

  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<AttachListener> listener,
                        AttachListener::Open(directory_.PathOf(id) / kubelet::kSocketName));
  Socket& socket = sockets_[id] = {std::move(listener), origin};
  const std::lock_guard lock(mutex_);
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &socket}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.listener->fd(), &event) != 0) {
    status = SystemError("watching a socket");
    sockets_.erase(id);
  }
  return status;
}

}  // namespace weft::attach
