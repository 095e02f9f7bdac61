#include "dataplane/library/client/attachment.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/cpus.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/base/warning.h"
#include "dataplane/formats/upgrade_step.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/ring/doorbell.h"
#include "weft/host_process.h"

namespace weft::internal {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kReconnectInterval(20);
constexpr milliseconds kRetryInterval(5);
constexpr milliseconds kCancellationInterval(50);
// A gateway that has a request gets this long to answer, however short the caller's patience.
constexpr Duration kAnswerTime = std::chrono::seconds(15);

bool IsTransient(const Status& status) {
  return status.code() == ErrorCode::kGatewayUnavailable || status.code() == ErrorCode::kTryAgain;
}

// What the gateway may need to allocate a retained draft, or to put it on a slow disk.
Duration TimeToSync(const attach::DraftRegion& draft) {
  constexpr uint64_t kLeastBytesPerSecond = 32 * kMiB;
  return std::chrono::seconds(draft.retain != 0 ? draft.size / kLeastBytesPerSecond : 0);
}

std::string LastPart(const std::string& name) { return name.substr(name.rfind('/') + 1); }

Result<std::string> ReadToken(const std::string& path) {
  constexpr size_t kMaxTokenBytes = 1024;
  if (path.empty()) return std::string();
  const std::string what = Concat("reading the token file ", path);
  const auto open_file = [&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); };
  WEFT_ASSIGN_OR_RETURN(const PrivateFd file, PrivateFd::Open(what, open_file));
  std::string text(kMaxTokenBytes + 1, '\0');
  const ssize_t size = read(file.get(), text.data(), text.size());
  if (size < 0) return SystemError(what);
  text.resize(size);
  // What editors and `echo` put around it.
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  if (!text.empty() && static_cast<size_t>(size) <= kMaxTokenBytes) return text;
  return Status(ErrorCode::kInvalidArgument,
                Concat(path, " must hold a token of 1 to ", kMaxTokenBytes, " bytes"));
}

// Only its version makes a gateway call our greeting a protocol error. An older gateway says so
// without naming the step.
Status WithUpgradeStep(const Status& refusal) {
  if (refusal.code() != ErrorCode::kProtocolError || refusal.message().ends_with(kUpgradeStep)) {
    return refusal;
  }
  return {refusal.code(), Concat(refusal.message(), "; ", kUpgradeStep)};
}

}  // namespace

template <typename Done>
bool Attachment::Await(Lock& lock, Instant deadline, Done done) {
  // Were the wait itself cancelled, an answer that came at that moment would have no owner.
  while (!done()) {
    const Instant now = Now();
    if (now >= deadline) return false;
    pthread_testcancel();
    const CancellationHeld held;
    changed_.wait_until(lock, std::min(deadline, now + kCancellationInterval));
  }
  return true;
}

Result<std::shared_ptr<Attachment>> Attachment::Create(const AttachOptions& options) {
  // Before our thread starts: it is free in a process that has only one.
  EnableCheapWakeups();
  auto attachment = std::make_shared<Attachment>(options);
  const auto make_event = [] { return eventfd(0, EFD_CLOEXEC); };
  WEFT_ASSIGN_OR_RETURN(attachment->wake_event_,
                        PrivateFd::Open("creating an eventfd", make_event));
  Attachment* self = attachment.get();
  WEFT_RETURN_IF_ERROR(self->introductions_.Open());
  if (options.thread_safe || options.progress == Progress::kThread) {
    self->domain_lock_ = std::make_unique<DomainLock>();
    WEFT_RETURN_IF_ERROR(self->domain_lock_->Open());
  }
  if (options.progress == Progress::kThread) {
    WEFT_RETURN_IF_ERROR(
        self->domain_lock_->Run([self] { return self->domain_lock_->StartThread(); }));
  }
  WEFT_RETURN_IF_ERROR(self->thread_.Start("weft-attach", [self] { self->Run(); }));

  Lock lock(self->mutex_);
  const auto settled = [self] {
    return self->state_ == State::kUp || self->state_ == State::kRefused;
  };
  // Even with no patience, one attempt is seen through.
  self->Await(lock, Now() + kAnswerTime, [&] { return settled() || !self->trouble_.ok(); });
  self->Await(lock, self->CallDeadline(), settled);
  if (self->state_ == State::kUp) return attachment;
  return self->state_ == State::kRefused ? self->trouble_ : self->Unavailable();
}

Attachment::~Attachment() {
  if (!thread_.running()) return;
  const CancellationHeld held;
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  WakeThread();
  thread_.Join();
}

void Attachment::WakeThread() const {
  const CancellationHeld held;
  eventfd_write(wake_event_.get(), 1);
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
  if (trouble_.code() == ErrorCode::kResourceExhausted) return trouble_;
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
  if (!Await(lock, deadline, [&] { return slot->has_value(); })) return Unavailable();
  return std::move(**slot);
}

template <typename Request>
Result<Answer<Request>> Attachment::Call(const Request& request, std::span<const int> fds,
                                         Instant deadline, const OnSuccess<Request>& on_success) {
  Lock lock(mutex_);
  for (;;) {
    Await(lock, deadline, [this] { return state_ == State::kUp || state_ == State::kRefused; });
    if (state_ != State::kUp) return Unavailable();
    Result<Answer<Request>> answer = CallOnce(lock, request, fds, deadline, on_success);
    if (!IsTransient(answer.status()) || Now() >= deadline) return answer;
    changed_.wait_for(lock, kRetryInterval);
  }
}

template <typename Request, typename Forget>
Status Attachment::Close(const Request& request, Forget forget) {
  // Destructors come this way.
  const CancellationHeld held;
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

Result<PrivateFd> Attachment::CreateMemory(const char* name, uint64_t size) {
  if (size <= FileSizeLimit()) {
    const DescriptorGuard guard;
    WEFT_ASSIGN_OR_RETURN(UniqueFd made, CreateSealedMemory(name, size));
    return PrivateFd(std::move(made));
  }
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(attach::CreateMemory{size}, {}, CallDeadline()));
  if (answer.fds.empty()) return SystemError("receiving shared memory", EMFILE);
  return std::move(answer.fds[0]);
}

Result<attach::OpenEndpoint::Reply> Attachment::OpenEndpoint(
    attach::OpenEndpoint request, const std::shared_ptr<EndpointFiles>& files) {
  if (const std::optional<unsigned> node = ConfiningNumaNode()) request.numa_hint = *node + 1;
  const auto adopt = [this, files](const attach::OpenEndpoint::Reply& reply, bool wanted) {
    if (wanted) {
      endpoints_[reply.id] = {LastPart(reply.name), files};
      PublishClockLead(*files);
    } else {
      socket_.Send(attach::CloseEndpoint{reply.id}, {}, [](const auto&) {}).IgnoreError();
    }
  };
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(request, files->descriptors(), CallDeadline(), adopt));
  return std::move(answer.reply);
}

Status Attachment::CloseEndpoint(EndpointId id) {
  return Close(attach::CloseEndpoint{id}, [&] { return endpoints_.erase(id) != 0; });
}

void Attachment::AwaitClosed(EndpointId id) {
  // The gateway takes requests in order, so any answer to a second one covers the first.
  while (!Close(attach::CloseEndpoint{id}, [] { return true; }).ok()) continue;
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

Result<Answer<attach::DraftRegion>> Attachment::HoldDraft(const attach::DraftRegion& draft,
                                                          int fd) {
  attach::DraftRegion discard = draft;
  discard.step = attach::DraftRegion::Step::kDiscard;
  const auto unless_wanted = [this, discard](const attach::DraftRegion::Reply&, bool wanted) {
    if (!wanted) socket_.Send(discard, {}, [](const auto&) {}).IgnoreError();
  };
  return Call(draft, std::span(&fd, fd >= 0 ? 1 : 0), After(CallDeadline(), TimeToSync(draft)),
              unless_wanted);
}

void Attachment::WatchDraft(const attach::DraftRegion& draft, int fd) {
  const Lock lock(mutex_);
  drafts_[draft.number] = {draft, fd};
}

Result<RegionKey> Attachment::CommitDraft(attach::DraftRegion draft, int fd) {
  draft.step = attach::DraftRegion::Step::kCommit;
  // If the answer comes too late, it stays a draft for us, which the gateway still recognises.
  const auto adopt = [this, draft, fd](const attach::DraftRegion::Reply& reply, bool wanted) {
    if (!wanted || drafts_.erase(draft.number) == 0 || draft.retain != 0) return;
    own_regions_[reply.key] = {{.name = LastPart(reply.name),
                                .size = draft.size,
                                .domain_access = draft.domain_access,
                                .fabric_access = draft.fabric_access,
                                .resume_key = reply.key},
                               fd};
  };
  WEFT_ASSIGN_OR_RETURN(const auto answer,
                        Call(draft, {&fd, 1}, After(CallDeadline(), TimeToSync(draft)), adopt));
  return answer.reply.key;
}

void Attachment::DiscardDraft(attach::DraftRegion draft, bool wait) {
  draft.step = attach::DraftRegion::Step::kDiscard;
  const auto forget = [&] {
    drafts_.erase(draft.number);
    return wait || !socket_.Send(draft, {}, [](const auto&) {}).ok();
  };
  Close(draft, forget).IgnoreError();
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
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(attach::OpenRegion{name}, {}, CallDeadline()));
  // Without its file, a region that we may map would pass for one that we may not.
  if (answer.fds_lost) return SystemError(Concat("opening ", name), EMFILE);
  return answer;
}

Result<attach::Resolve::Reply> Attachment::Resolve(const std::string& name, Instant deadline) {
  WEFT_ASSIGN_OR_RETURN(auto answer, Call(attach::Resolve{name}, {}, deadline));
  return std::move(answer.reply);
}

void Attachment::AskForIntroduction(EndpointId from, EndpointId to) {
  const Lock lock(mutex_);
  if (state_ == State::kUp) introductions_.Ask({from, to});
}

void Attachment::Run() {
  Lock lock(mutex_);
  Instant give_up = kNever;
  while (!stopping_) {
    trouble_ = Attach(lock);
    if (trouble_.ok()) {
      Serve(lock);
      give_up = Now() + milliseconds(restart_announced_ ? welcome_.restart_grace_ms
                                                        : welcome_.peer_timeout_ms);
    }
    // A gateway that we cannot reach for lack of a descriptor is not gone, nor has it refused us.
    const bool shortage = connections_ != 0 && trouble_.code() == ErrorCode::kResourceExhausted;
    if (shortage) {
      give_up = std::max(give_up, Now() + milliseconds(welcome_.peer_timeout_ms));
      if (const auto skipped = warnings_.Admit()) {
        WarnProgram(Concat("cannot attach to ", options_.domain, " again yet: ", trouble_.message(),
                           *skipped));
      }
    }
    const bool refused = !trouble_.ok() && !IsTransient(trouble_) && !shortage;
    state_ = refused ? State::kRefused : State::kDown;
    socket_.Disconnect();
    introductions_.ForgetGateway();
    SetGatewayDeadline(refused ? Now() : give_up);
    changed_.notify_all();
    if (refused) {
      OnRefused();
      break;
    }
    const Instant next_attempt = Now() + kReconnectInterval;
    while (!stopping_ && Now() < next_attempt) Sleep(lock, next_attempt);
  }
  // Frees our names, should a gateway be keeping them.
  lock_file_.Reset();
}

void Attachment::Serve(Lock& lock) {
  state_ = State::kUp;
  ++connections_;
  restart_announced_ = false;
  changed_.notify_all();
  for (bool connected = true; connected;) {
    try {
      connected = Pump(lock);
    } catch (const std::bad_alloc&) {
      // One packet may be lost: a caller times out, or a peer asks again. The program lives on.
      changed_.wait_for(lock, kReconnectInterval);
    }
  }
}

Status Attachment::Attach(Lock& lock) {
  if (Status connected = socket_.Connect(options_.socket); !connected.ok()) {
    // A new gateway's socket may be closed to us for a moment, but the first one's is a mistake.
    const bool mistake = connections_ == 0 && connected.code() == ErrorCode::kPermissionDenied;
    if (mistake || connected.code() == ErrorCode::kResourceExhausted) return connected;
    return {ErrorCode::kGatewayUnavailable, std::string(connected.message())};
  }
  // Read each time, as the token may have been replaced. Its ticket takes a program back without.
  Result<std::string> token = ReadToken(options_.token_file);
  if (!token.ok() && connections_ == 0) return token.status();
  const attach::Hello greeting{
      .domain = options_.domain, .ticket = welcome_.ticket, .token = token.ok() ? *token : ""};
  const ClockSample asked = ClockSample::Take();
  Result<Answer<attach::Hello>> answer = Exchange(lock, greeting);
  if (!answer.ok()) return WithUpgradeStep(answer.status());
  Answer<attach::Hello>& hello = *answer;
  clock_lead_ = ClockLead(asked, hello.reply.clock, ClockSample::Take());
  if (connections_ != 0 && !(hello.reply.gateway == welcome_.gateway)) {
    return {ErrorCode::kProtocolError,
            Concat("its address changed from ", welcome_.gateway.ToString(), " to ",
                   hello.reply.gateway.ToString(), "; attach anew, or restart the program")};
  }
  welcome_ = std::move(hello.reply);
  if (!hello.fds.empty()) lock_file_ = std::move(hello.fds[0]);
  if (!lock_file_.valid()) return SystemError("receiving the gateway's lock file", EMFILE);
  return connections_ == 0 ? Status() : Resume(lock);
}

Status Attachment::Resume(Lock& lock) {
  state_ = State::kResuming;
  const Instant deadline = Now() + milliseconds(welcome_.peer_timeout_ms);
  // Regions go first, as the endpoints' loans and commands name them.
  for (const auto& [key, region] : std::map(own_regions_)) {
    Status status = Present(lock, region.request, {&region.fd, 1}, deadline);
    if (IsTransient(status)) return status;
    if (!status.ok()) own_regions_.erase(key);
  }
  for (const auto& [number, draft] : std::map(drafts_)) {
    // A draft that is refused now is presented again when it is committed, which tells the cause.
    Status status = Exchange(lock, draft.request, {&draft.fd, 1}).status();
    if (status.code() == ErrorCode::kGatewayUnavailable) return status;
  }
  WEFT_RETURN_IF_ERROR(ResumeMappings(lock));
  for (const auto& [id, endpoint] : std::map(endpoints_)) {
    const EndpointFiles& files = *endpoint.files;
    endpoint.files->mailbox->SetGatewayDeadline(kNever);
    PublishClockLead(files);
    const attach::OpenEndpoint request{
        .mode = attach::OpenEndpoint::Mode::kResume, .name = endpoint.name, .id = id};
    Status status = Present(lock, request, files.descriptors(), deadline);
    if (IsTransient(status)) return status;
    if (!status.ok()) OnDeleted(id, status.message());
  }
  return Exchange(lock, attach::Resumed{}).status();
}

Status Attachment::ResumeMappings(Lock& lock) {
  for (const RegionHandle* region : std::set(mappings_)) {
    // Any of them may close while we sleep.
    if (!mappings_.contains(region)) continue;
    const RegionKey key = region->key;
    const int fd = region->fd.get();
    Status status = Exchange(lock, attach::ResumeMapping{region->name, key}, {&fd, 1}).status();
    if (status.code() == ErrorCode::kGatewayUnavailable) return status;
    // A gateway that was killed could not mark the regions that died with it.
    const bool lost = status.code() == ErrorCode::kNotFound;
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

template <typename Request>
Status Attachment::Present(Lock& lock, const Request& request, std::span<const int> fds,
                           Instant deadline) {
  for (;;) {
    Status status = Exchange(lock, request, fds).status();
    if (status.code() != ErrorCode::kResourceExhausted || Now() >= deadline) return status;
    if (changed_.wait_for(lock, kReconnectInterval, [this] { return stopping_; })) return status;
  }
}

void Attachment::Sleep(Lock& lock, Instant deadline) {
  if (stopping_) return;
  pollfd fds[] = {
      {socket_.fd(), POLLIN, 0}, {wake_event_.get(), POLLIN, 0}, {introductions_.fd(), POLLIN, 0}};
  lock.unlock();
  const Instant until = std::min(deadline, trimmer_.Run(Now()));
  const timespec timeout = ToTimespec(std::max(until - Now(), Duration(0)));
  ppoll(fds, std::size(fds), until == kNever ? nullptr : &timeout, nullptr);
  lock.lock();
  if (eventfd_t wakes = 0; fds[1].revents != 0) eventfd_read(wake_event_.get(), &wakes);
  if (fds[2].revents != 0) introductions_.TellOfEnds();
}

bool Attachment::Pump(Lock& lock) {
  if (socket_.fd() < 0) return false;
  Sleep(lock, kNever);
  return !stopping_ && socket_.Receive(std::bind_front(&Attachment::OnEvent, this));
}

void Attachment::OnEvent(attach::Type type, attach::Decoder& decoder, std::vector<PrivateFd> fds) {
  if (type == attach::Type::kRestarting) restart_announced_ = true;
  if (attach::Introduction event; type == event.kType && decoder.Read(event)) {
    introductions_.OnIntroduction(event, fds);
  }
  if (attach::Declined event; type == event.kType && decoder.Read(event)) {
    introductions_.OnDeclined(event);
  }
  if (attach::EndpointDeleted event; type == event.kType && decoder.Read(event)) {
    OnDeleted(event.id, event.reason);
  }
}

Introductions::Endpoint Attachment::FindEndpoint(EndpointId id) const {
  const auto endpoint = endpoints_.find(id);
  if (endpoint == endpoints_.end()) return {};
  return {endpoint->second.name, &*endpoint->second.files->mailbox};
}

void Attachment::OnDeleted(EndpointId id, std::string_view reason) {
  const auto endpoint = endpoints_.extract(id);
  if (endpoint.empty()) return;
  endpoint.mapped().files->mailbox->PostDeleted(
      {ErrorCode::kClosed,
       Concat("the gateway closed ", options_.domain, "/", endpoint.mapped().name, ": ", reason)});
}

void Attachment::OnRefused() {
  const Status cause = Unavailable();
  for (const auto& [id, endpoint] : std::exchange(endpoints_, {})) {
    endpoint.files->mailbox->PostDeleted(cause);
  }
}

void Attachment::PublishClockLead(const EndpointFiles& files) const {
  UplinkLayout(files.uplink).header().gateway_clock_lead.store(clock_lead_.count());
}

void Attachment::SetGatewayDeadline(Instant deadline) {
  for (const auto& [id, endpoint] : endpoints_) {
    Mailbox& mailbox = *endpoint.files->mailbox;
    if (mailbox.gateway_deadline() != deadline) mailbox.SetGatewayDeadline(deadline);
  }
}

}  // namespace weft::internal
