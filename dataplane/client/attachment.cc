#include "dataplane/client/attachment.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/base/thread.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/shm/doorbell.h"
#include "dataplane/shm/pair_layout.h"
#include "dataplane/shm/uplink_layout.h"

namespace weft::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kReconnectInterval(20);
constexpr milliseconds kRetryInterval(5);
// A gateway that has a request gets this long to answer, however short the caller's patience.
constexpr Duration kAnswerTime = std::chrono::seconds(15);

bool IsTransient(const Status& status) {
  return status.code() == ErrorCode::kGatewayUnavailable || status.code() == ErrorCode::kTryAgain;
}

std::string LastPart(const std::string& name) { return name.substr(name.rfind('/') + 1); }

Result<std::string> ReadToken(const std::string& path) {
  constexpr size_t kMaxTokenBytes = 1024;
  if (path.empty()) return std::string();
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(kMaxTokenBytes + 1, '\0');
  const ssize_t size = file.valid() ? read(file.get(), text.data(), text.size()) : -1;
  if (size < 0) return SystemError(Concat("reading the token file ", path));
  text.resize(size);
  // What editors and `echo` put around it.
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  if (!text.empty() && static_cast<size_t>(size) <= kMaxTokenBytes) return text;
  return Status(ErrorCode::kInvalidArgument,
                Concat(path, " must hold a token of 1 to ", kMaxTokenBytes, " bytes"));
}

}  // namespace

Result<std::shared_ptr<EndpointFiles>> EndpointFiles::Create() {
  const auto fork_lock = HoldOffFork();
  auto files = std::make_shared<EndpointFiles>();
  WEFT_ASSIGN_OR_RETURN(UniqueFd memory,
                        CreateSealedMemory("weft-uplink", UplinkLayout::kFileBytes));
  WEFT_RETURN_IF_ERROR(AllocatePages(memory.get(), 0, UplinkLayout::kOffersOffset));
  WEFT_ASSIGN_OR_RETURN(files->uplink, Mapping::Map(memory.get(), UplinkLayout::kFileBytes));
  files->uplink.HideFromChildren();
  files->uplink_fd = PrivateFd(std::move(memory));
  WEFT_ASSIGN_OR_RETURN(UniqueFd knocker, CreateSealedMemory("weft-knocker", Knocker::kFileBytes));
  WEFT_RETURN_IF_ERROR(AllocatePages(knocker.get(), 0, Knocker::kFileBytes));
  WEFT_ASSIGN_OR_RETURN(files->knocker, Mapping::Map(knocker.get(), Knocker::kFileBytes));
  files->knocker.HideFromChildren();
  files->knocker_fd = PrivateFd(std::move(knocker));
  WEFT_ASSIGN_OR_RETURN(auto sockets, CreateSocketPair());
  files->doorbell = PrivateFd(std::move(sockets.first));
  files->gateway_doorbell = PrivateFd(std::move(sockets.second));
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll.valid()) return SystemError("creating an epoll set");
  files->epoll = PrivateFd(std::move(epoll));
  files->mailbox.emplace(files->gateway_doorbell.get());
  return files;
}

Result<std::shared_ptr<Attachment>> Attachment::Create(const AttachOptions& options) {
  // Before our thread starts: it is free in a process that has only one.
  EnableCheapWakeups();
  auto attachment = std::make_shared<Attachment>(options);
  UniqueFd stop_event(eventfd(0, EFD_CLOEXEC));
  if (!stop_event.valid()) return SystemError("creating an eventfd");
  attachment->stop_event_ = PrivateFd(std::move(stop_event));
  Attachment* self = attachment.get();
  if (options.thread_safe || options.progress == Progress::kThread) {
    self->hub_ = std::make_unique<Hub>();
    WEFT_RETURN_IF_ERROR(self->hub_->Open());
  }
  if (options.progress == Progress::kThread) {
    WEFT_RETURN_IF_ERROR(self->hub_->Run([self] { return self->hub_->StartThread(); }));
  }
  WEFT_ASSIGN_OR_RETURN(self->thread_, StartQuietThread("weft-attach", [self] { self->Run(); }));

  Lock lock(self->mutex_);
  const auto settled = [self] {
    return self->state_ == State::kUp || self->state_ == State::kRefused;
  };
  // Even with no patience, one attempt is seen through.
  self->changed_.wait_for(lock, kAnswerTime, [&] { return settled() || !self->trouble_.ok(); });
  self->changed_.wait_until(lock, self->CallDeadline(), settled);
  if (self->state_ == State::kUp) return attachment;
  return self->state_ == State::kRefused ? self->trouble_ : self->Unavailable();
}

Attachment::~Attachment() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  eventfd_write(stop_event_.get(), 1);
  thread_.join();
}

attach::Hello::Reply Attachment::welcome() const {
  const Lock lock(mutex_);
  return welcome_;
}

Status Attachment::Unavailable() const {
  if (state_ == State::kRefused) {
    return {ErrorCode::kGatewayUnavailable,
            Concat("the gateway did not take this program back: ", trouble_.message())};
  }
  return {ErrorCode::kGatewayUnavailable,
          Concat("no gateway answers at ", options_.socket, trouble_.ok() ? "" : " (",
                 trouble_.message(), trouble_.ok() ? "" : ")",
                 "; check that weftd runs and that WEFT_SOCKET names its socket")};
}

template <typename Request>
Result<Answer<Request>> Attachment::CallOnce(Lock& lock, const Request& request,
                                             std::span<const int> fds, Instant deadline,
                                             const OnSuccess<Request>& on_success) {
  // Shared, because the answer may come after we have given up.
  const auto slot = std::make_shared<std::optional<Result<Answer<Request>>>>();
  const std::weak_ptr waiter = slot;
  WEFT_RETURN_IF_ERROR(socket_.Send(request, fds, [=, this](Result<Answer<Request>> answer) {
    if (answer.ok() && on_success) on_success(answer->reply, !waiter.expired());
    if (const auto waiting = waiter.lock()) waiting->emplace(std::move(answer));
    changed_.notify_all();
  }));
  deadline = std::max(deadline, Now() + kAnswerTime);
  if (!changed_.wait_until(lock, deadline, [&] { return slot->has_value(); })) return Unavailable();
  return std::move(**slot);
}

template <typename Request>
Result<Answer<Request>> Attachment::Call(const Request& request, std::span<const int> fds,
                                         Instant deadline, const OnSuccess<Request>& on_success) {
  Lock lock(mutex_);
  for (;;) {
    changed_.wait_until(lock, deadline,
                        [this] { return state_ == State::kUp || state_ == State::kRefused; });
    if (state_ != State::kUp) return Unavailable();
    Result<Answer<Request>> answer = CallOnce(lock, request, fds, deadline, on_success);
    if (!IsTransient(answer.status()) || Now() >= deadline) return answer;
    changed_.wait_for(lock, kRetryInterval);
  }
}

template <typename Request, typename Forget>
Status Attachment::Close(const Request& request, Forget forget) {
  Lock lock(mutex_);
  // The thread may be presenting this very object, whose descriptors must last until it has.
  changed_.wait(lock, [this] { return state_ != State::kResuming; });
  if (!forget()) return {};
  // With no gateway there is nobody to tell: the next frees what we do not present.
  const uint64_t connection = connections_;
  while (state_ == State::kUp && connection == connections_) {
    const Status status = CallOnce(lock, request, {}, CallDeadline(), {}).status();
    if (status.code() != ErrorCode::kTryAgain) {
      const bool silent = status.code() == ErrorCode::kGatewayUnavailable;
      changed_.wait_for(lock, kRetryInterval, [&] { return !silent || state_ != State::kUp; });
      return silent && state_ == State::kUp && connection == connections_ ? status : Status();
    }
    changed_.wait_for(lock, kRetryInterval);
  }
  return {};
}

Result<attach::OpenEndpoint::Reply> Attachment::OpenEndpoint(
    const attach::OpenEndpoint& request, const std::shared_ptr<EndpointFiles>& files) {
  const int fds[] = {files->uplink_fd.get(), files->gateway_doorbell.get(),
                     files->knocker_fd.get()};
  const auto adopt = [this, files](const attach::OpenEndpoint::Reply& reply, bool wanted) {
    if (wanted) {
      endpoints_[reply.id] = {LastPart(reply.name), files};
    } else {
      socket_.Send(attach::CloseEndpoint{reply.id}, {}, [](const auto&) {}).IgnoreError();
    }
  };
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(request, fds, CallDeadline(), adopt));
  return std::move(answer.reply);
}

Status Attachment::CloseEndpoint(EndpointId id) {
  return Close(attach::CloseEndpoint{id}, [&] { return endpoints_.erase(id) != 0; });
}

Result<attach::CreateRegion::Reply> Attachment::CreateRegion(const attach::CreateRegion& request,
                                                             int fd) {
  const auto adopt = [this, request, fd](const attach::CreateRegion::Reply& reply, bool wanted) {
    if (wanted) {
      OwnRegion& region = own_regions_[reply.key] = {request, fd};
      region.request.name = LastPart(reply.name);
      region.request.resume_key = reply.key;
    } else {
      socket_.Send(attach::CloseRegion{reply.key}, {}, [](const auto&) {}).IgnoreError();
    }
  };
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(request, {&fd, 1}, CallDeadline(), adopt));
  return std::move(answer.reply);
}

void Attachment::CloseRegion(RegionKey key, bool wait) {
  const attach::CloseRegion request{key};
  const auto forget = [&] {
    if (own_regions_.erase(key) == 0) return false;
    return wait || !socket_.Send(request, {}, [](const auto&) {}).ok();
  };
  Close(request, forget).IgnoreError();
}

void Attachment::WatchMapping(const RegionHandle& region) {
  const Lock lock(mutex_);
  mappings_.insert(&region);
}

void Attachment::UnwatchMapping(const RegionHandle& region) {
  const Lock lock(mutex_);
  mappings_.erase(&region);
}

Result<Answer<attach::OpenRegion>> Attachment::OpenRegion(const std::string& name) {
  return Call(attach::OpenRegion{name}, {}, CallDeadline());
}

Result<attach::Resolve::Reply> Attachment::Resolve(const std::string& name, Instant deadline) {
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(attach::Resolve{name}, {}, deadline));
  return std::move(answer.reply);
}

void Attachment::AskForIntroduction(EndpointId from, EndpointId to) {
  const Lock lock(mutex_);
  if (state_ != State::kUp) return;
  const auto on_answer = [this, from, to](const Result<Answer<attach::Introduce>>& answer) {
    const auto endpoint = endpoints_.find(from);
    if (answer.ok() || IsTransient(answer.status()) || endpoint == endpoints_.end()) return;
    endpoint->second.files->mailbox->PostRefusal(to, answer.status());
  };
  socket_.Send(attach::Introduce{from, to}, {}, on_answer).IgnoreError();
}

void Attachment::Run() {
  Lock lock(mutex_);
  Instant give_up = kNever;
  while (!stopping_) {
    trouble_ = Attach(lock);
    if (trouble_.ok()) {
      state_ = State::kUp;
      ++connections_;
      restart_announced_ = false;
      changed_.notify_all();
      while (Pump(lock)) continue;
      give_up = Now() + milliseconds(restart_announced_ ? welcome_.restart_grace_ms
                                                        : welcome_.peer_timeout_ms);
    }
    const bool refused = !trouble_.ok() && !IsTransient(trouble_);
    state_ = refused ? State::kRefused : State::kDown;
    socket_.Disconnect();
    SetGatewayDeadline(refused ? Now() : give_up);
    changed_.notify_all();
    if (refused) break;
    changed_.wait_for(lock, kReconnectInterval, [this] { return stopping_; });
  }
  // Frees our names, should a gateway be keeping them.
  lock_file_.Reset();
}

Status Attachment::Attach(Lock& lock) {
  if (Status connected = socket_.Connect(options_.socket); !connected.ok()) {
    // A new gateway's socket may be closed to us for a moment, but the first one's is a mistake.
    const bool mistake = connections_ == 0 && connected.code() == ErrorCode::kPermissionDenied;
    if (mistake) return connected;
    return {ErrorCode::kGatewayUnavailable, std::string(connected.message())};
  }
  // Read each time, as the token may have been replaced. Its ticket takes a program back without.
  Result<std::string> token = ReadToken(options_.token_file);
  if (!token.ok() && connections_ == 0) return token.status();
  const attach::Hello greeting{
      .domain = options_.domain, .ticket = welcome_.ticket, .token = token.ok() ? *token : ""};
  WEFT_ASSIGN_OR_RETURN(auto hello, Exchange(lock, greeting));
  if (connections_ != 0 && !(hello.reply.gateway == welcome_.gateway)) {
    return {ErrorCode::kProtocolError,
            Concat("its address changed from ", welcome_.gateway.ToString(), " to ",
                   hello.reply.gateway.ToString())};
  }
  welcome_ = std::move(hello.reply);
  if (!hello.fds.empty()) lock_file_ = std::move(hello.fds[0]);
  if (!lock_file_.valid()) return SystemError("receiving the gateway's lock file", EMFILE);
  return connections_ == 0 ? Status() : Resume(lock);
}

Status Attachment::Resume(Lock& lock) {
  state_ = State::kResuming;
  // Regions go first, as the endpoints' offers and commands name them.
  for (const auto& [key, region] : std::map(own_regions_)) {
    Status status = Exchange(lock, region.request, {&region.fd, 1}).status();
    if (IsTransient(status)) return status;
    if (!status.ok()) own_regions_.erase(key);
  }
  WEFT_RETURN_IF_ERROR(RevokeLostMappings(lock));
  for (const auto& [id, endpoint] : std::map(endpoints_)) {
    const EndpointFiles& files = *endpoint.files;
    const int fds[] = {files.uplink_fd.get(), files.gateway_doorbell.get(), files.knocker_fd.get()};
    endpoint.files->mailbox->SetGatewayDeadline(kNever);
    const attach::OpenEndpoint request{
        .mode = attach::OpenEndpoint::Mode::kResume, .name = endpoint.name, .id = id};
    Status status = Exchange(lock, request, fds).status();
    if (IsTransient(status)) return status;
    if (!status.ok()) OnDeleted(id, status.message());
  }
  return Exchange(lock, attach::Resumed{}).status();
}

// A gateway that was killed could not mark the regions that died with it.
Status Attachment::RevokeLostMappings(Lock& lock) {
  for (const RegionHandle* region : std::set(mappings_)) {
    // Any of them may close while we sleep.
    if (!mappings_.contains(region)) continue;
    const RegionKey key = region->key;
    const auto answer = Exchange(lock, attach::OpenRegion{region->name});
    if (answer.status().code() == ErrorCode::kGatewayUnavailable) return answer.status();
    const bool lost =
        answer.ok() ? answer->reply.key != key : answer.status().code() == ErrorCode::kNotFound;
    if (lost && mappings_.contains(region)) region->memory.Revoke(key);
  }
  return {};
}

template <typename Request>
Result<Answer<Request>> Attachment::Exchange(Lock& lock, const Request& request,
                                             std::span<const int> fds) {
  std::optional<Result<Answer<Request>>> answer;
  WEFT_RETURN_IF_ERROR(socket_.Send(request, fds, [&answer](Result<Answer<Request>> given) {
    answer.emplace(std::move(given));
  }));
  while (!answer) {
    if (!Pump(lock)) socket_.Disconnect();
  }
  return *std::move(answer);
}

bool Attachment::Pump(Lock& lock) {
  if (socket_.fd() < 0) return false;
  pollfd fds[] = {{socket_.fd(), POLLIN, 0}, {stop_event_.get(), POLLIN, 0}};
  lock.unlock();
  poll(fds, std::size(fds), -1);
  lock.lock();
  return !stopping_ && socket_.Receive(std::bind_front(&Attachment::OnEvent, this));
}

void Attachment::OnEvent(attach::Type type, attach::Decoder& decoder, std::vector<PrivateFd> fds) {
  if (type == attach::Type::kRestarting) restart_announced_ = true;
  if (attach::Introduction event; type == event.kType && decoder.Read(event)) {
    OnIntroduction(event, std::move(fds));
  }
  if (attach::EndpointDeleted event; type == event.kType && decoder.Read(event)) {
    OnDeleted(event.id, event.reason);
  }
}

void Attachment::OnIntroduction(const attach::Introduction& introduction,
                                std::vector<PrivateFd> fds) {
  const auto endpoint = endpoints_.find(introduction.endpoint);
  if (endpoint == endpoints_.end()) return;
  Mailbox& mailbox = *endpoint->second.files->mailbox;
  Result<Mapping> memory = fds.size() >= 2 ? Mapping::Map(fds[0].get(), PairLayout::kFileBytes)
                                           : SystemError("receiving a channel", EMFILE);
  if (!memory.ok()) {
    mailbox.PostRefusal(introduction.peer, memory.status());
    return;
  }
  memory->HideFromChildren();
  // Without it, the peer goes on polling this channel.
  Mapping knocker;
  if (fds.size() > 2) {
    if (Result<Mapping> mapped = Mapping::Map(fds[2].get(), Knocker::kFileBytes); mapped.ok()) {
      knocker = *std::move(mapped);
      knocker.HideFromChildren();
    }
  }
  mailbox.PostPairing({.peer = introduction.peer,
                       .peer_name = introduction.peer_name,
                       .memory = *std::move(memory),
                       .socket = std::move(fds[1]),
                       .knocker = std::move(knocker),
                       .side = introduction.side != 0 ? 1U : 0U,
                       .same_domain = introduction.same_domain != 0});
}

void Attachment::OnDeleted(EndpointId id, std::string_view reason) {
  const auto endpoint = endpoints_.extract(id);
  if (endpoint.empty()) return;
  endpoint.mapped().files->mailbox->PostDeleted(
      {ErrorCode::kClosed,
       Concat("the gateway closed ", options_.domain, "/", endpoint.mapped().name, ": ", reason)});
}

void Attachment::SetGatewayDeadline(Instant deadline) {
  for (const auto& [id, endpoint] : endpoints_) {
    Mailbox& mailbox = *endpoint.files->mailbox;
    if (mailbox.gateway_deadline() != deadline) mailbox.SetGatewayDeadline(deadline);
  }
}

}  // namespace weft::internal
