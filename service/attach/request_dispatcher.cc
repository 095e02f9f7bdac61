#include "service/attach/request_dispatcher.h"

#include <sys/eventfd.h>

#include "dataplane/base/check.h"
#include "dataplane/base/memory.h"
#include "dataplane/base/text.h"
#include "dataplane/base/waiting.h"

namespace weft::attach {
namespace {

// While a client has this many slow requests running, its next request waits in its socket.
constexpr uint32_t kMaxSlowRequests = 8;
// A killed program can still be exiting when its successor asks for its name. Pauses double up to
// this one before the successor is refused.
constexpr std::chrono::milliseconds kLongestPause(128);

template <typename Message>
Result<Message> Decode(const ClientRequest& request, Decoder& fields, size_t descriptors = 0,
                       size_t optional_descriptors = 0) {
  Message message;
  if (!fields.Read(message)) return Status(ErrorCode::kProtocolError, "the request is cut short");
  if (request.fds.size() >= descriptors &&
      request.fds.size() <= descriptors + optional_descriptors) {
    return message;
  }
  // The kernel drops the descriptors for which we have no room.
  if (request.fds.size() < descriptors && !UniqueFd(eventfd(0, EFD_CLOEXEC)).valid()) {
    return Status(ErrorCode::kResourceExhausted,
                  "the gateway is out of file descriptors: raise its RLIMIT_NOFILE");
  }
  return Status(ErrorCode::kProtocolError, Concat("the request carries ", request.fds.size(),
                                                  " descriptors and needs ", descriptors));
}

// Returns whether another program's name, or its use of a quota, could be the cause.
bool IsConflict(const Status& status) {
  const ErrorCode code = status.code();
  return code == ErrorCode::kAlreadyExists || code == ErrorCode::kBusy ||
         code == ErrorCode::kTryAgain || code == ErrorCode::kResourceExhausted;
}

bool IsAccess(Access access) {
  return access == Access::kNone || access == Access::kRead || access == Access::kReadWrite;
}

// The file has no pages, and the gateway keeps nothing of it.
Status GiveMemory(const ClientRequest& request, const CreateMemory& create) {
  constexpr uint64_t kMostBytes = RegionFileSize(kMaxRegionBytes);
  if (create.size > kMostBytes) {
    return {ErrorCode::kInvalidArgument,
            Concat("shared memory has ", kMostBytes, " bytes at most")};
  }
  WEFT_ASSIGN_OR_RETURN(const UniqueFd memory, CreateSealedMemory("weft-memory", create.size));
  const int fd = memory.get();
  return request.Answer(Empty{}, {&fd, 1});
}

TenantId TenantOf(const Client& client) {
  return client.admitted ? client.attachment.fabric.id : kStrangers;
}

Status AdvanceDraft(resources::RegionDrafts& drafts, const ClientRequest& request,
                    const DraftRegion& asked) {
  using Step = DraftRegion::Step;
  if (!IsAccess(asked.domain_access) || !IsAccess(asked.fabric_access)) {
    return {ErrorCode::kInvalidArgument, "a region's access is none, read or read-write"};
  }
  if (asked.step > Step::kDiscard) return {ErrorCode::kProtocolError, "a draft has no such step"};
  const AttachmentId attachment = request.attachment().id;
  RegionDraft draft{.number = asked.number,
                    .retain = asked.retain != 0,
                    .region = {.id = asked.name,
                               .size = asked.size,
                               .domain_access = asked.domain_access,
                               .fabric_access = asked.fabric_access}};
  if (asked.step == Step::kDiscard) {
    WEFT_RETURN_IF_ERROR(ForClient(drafts.DiscardDraft(attachment, draft)));
    return request.Answer(DraftRegion::Reply{});
  }
  if (!request.fds.empty()) {
    WEFT_ASSIGN_OR_RETURN(draft.region.memory, Duplicate(request.fds[0]));
  }
  const absl::StatusOr<OpenedRegion> opened = asked.step == Step::kCommit
                                                  ? drafts.CommitDraft(attachment, std::move(draft))
                                                  : drafts.HoldDraft(attachment, std::move(draft));
  if (!opened.ok()) return ForClient(opened.status());
  const int memory = opened->memory.get();
  return request.Answer(DraftRegion::Reply{opened->name.ToString(), opened->key},
                        std::span(&memory, opened->memory.valid() ? 1 : 0));
}

}  // namespace

void RequestDispatcher::OnPacket(std::shared_ptr<Client> client, Packet packet, Holding place) {
  auto shared = std::make_shared<ClientRequest>(ClientRequest{
      .client = std::move(client), .fds = std::move(packet.fds), .place = std::move(place)});
  const TenantId tenant = TenantOf(*shared->client);
  auto job = [this, tenant, request = std::move(shared), bytes = std::move(packet.bytes)] {
    if (stopping_ || Handle(request, bytes) == Turn::kHandedOver) return;
    // Closing descriptors can block, and every fabric's Hello needs the threads that serve
    // strangers quickly.
    if (tenant == kStrangers && !request->fds.empty()) this_job::ContinueAs(tenant, JobKind::kSlow);
    // The descriptors are closed before the next request is read, so that a client whose
    // descriptors are slow to close holds one thread at most.
    request->fds.clear();
    request->client->socket.Proceed();
  };
  jobs_.Post(tenant, JobKind::kQuick, std::move(job));
}

void RequestDispatcher::OnHangUp(std::shared_ptr<Client> client) {
  const TenantId tenant = TenantOf(*client);
  jobs_.Post(tenant, JobKind::kWithdrawal, [this, client = std::move(client)] {
    if (!stopping_) attachments_.End(*client);
  });
}

void RequestDispatcher::CheckReservations() {
  if (checking_reservations_.test_and_set()) return;
  jobs_.Post(kNodeTenant, JobKind::kWithdrawal, [this] {
    attachments_.ReapReservations();
    checking_reservations_.clear();
  });
}

void RequestDispatcher::Stop() {
  stopping_ = true;
  jobs_.Close();
  region_closings_.Close();
}

RequestDispatcher::Turn RequestDispatcher::Handle(const SharedRequest& request,
                                                  const std::string& bytes) {
  Decoder fields(bytes);
  if (!fields.Read(request->header) || request->header.request == 0) {
    // The packet has no request number that an answer could name.
    request->client->socket.HangUp();
    return Turn::kFinished;
  }
  const Result<Turn> turn = Route(request, fields);
  if (turn.ok()) return *turn;
  request->Refuse(turn.status());
  return Turn::kFinished;
}

Result<RequestDispatcher::Turn> RequestDispatcher::Route(const SharedRequest& request,
                                                         Decoder& fields) {
  const AttachmentId attachment = request->attachment().id;
  const FabricId fabric = request->attachment().fabric.id;
  if ((request->header.type == Type::kHello) != (attachment == 0)) {
    return Status(ErrorCode::kProtocolError, "Hello comes first, and only once");
  }
  const auto finished = [](const Status& status) {
    return status.ok() ? Result<Turn>(Turn::kFinished) : status;
  };
  const auto look_up = [&](const std::string& name, const Action& action) {
    return Names::IsRemote(name) ? RunSlowly(look_ups_, JobKind::kQuick, request, action)
                                 : finished(action());
  };
  const uint64_t ended = attachments_.ended_count();

  switch (request->header.type) {
    case Type::kHello: {
      WEFT_ASSIGN_OR_RETURN(const auto hello, Decode<Hello>(*request, fields));
      return finished(attachments_.Greet(*request, hello));
    }
    case Type::kOpenEndpoint: {
      WEFT_ASSIGN_OR_RETURN(const auto open, Decode<OpenEndpoint>(*request, fields, 2, 2));
      const Action action = [=, this] { return endpoints_.Open(*request, open); };
      const Status opened = action();
      if (!IsConflict(opened)) return finished(opened);
      return RunSlowly(jobs_, JobKind::kSlow, request,
                       [=, this] { return OutlastDeadHolders(fabric, action, opened, ended); });
    }
    case Type::kCloseEndpoint: {
      WEFT_ASSIGN_OR_RETURN(const auto close, Decode<CloseEndpoint>(*request, fields));
      this_job::ContinueAs(fabric, JobKind::kWithdrawal);
      return finished(endpoints_.Close(*request, close));
    }
    case Type::kResolve: {
      WEFT_ASSIGN_OR_RETURN(const auto resolve, Decode<Resolve>(*request, fields));
      return look_up(resolve.name, [=, this] { return names_.FindEndpoint(*request, resolve); });
    }
    case Type::kIntroduce: {
      WEFT_ASSIGN_OR_RETURN(const auto introduce, Decode<Introduce>(*request, fields));
      return finished(endpoints_.IntroducePairs(*request, introduce));
    }
    case Type::kDecline: {
      WEFT_ASSIGN_OR_RETURN(const auto decline, Decode<Decline>(*request, fields));
      return finished(endpoints_.PassOn(*request, decline));
    }
    case Type::kCreateRegion: {
      WEFT_ASSIGN_OR_RETURN(const auto create, Decode<CreateRegion>(*request, fields, 1));
      const Action action = [=, this] { return AddRegion(*request, create); };
      return RunSlowly(jobs_, JobKind::kSlow, request,
                       [=, this] { return OutlastDeadHolders(fabric, action, action(), ended); });
    }
    case Type::kDraftRegion: {
      WEFT_ASSIGN_OR_RETURN(const auto draft, Decode<DraftRegion>(*request, fields, 0, 1));
      const Action action = [=, this] { return AdvanceDraft(drafts_, *request, draft); };
      return RunSlowly(jobs_, JobKind::kSlow, request,
                       [=, this] { return OutlastDeadHolders(fabric, action, action(), ended); });
    }
    case Type::kResumeMapping: {
      WEFT_ASSIGN_OR_RETURN(const auto resume, Decode<ResumeMapping>(*request, fields, 1));
      WEFT_RETURN_IF_ERROR(ForClient(
          regions_.ResumeMapping(attachment, resume.name, resume.key, request->fds[0].get())));
      return finished(request->Answer(Empty{}));
    }
    case Type::kCloseRegion: {
      WEFT_ASSIGN_OR_RETURN(const auto close, Decode<CloseRegion>(*request, fields));
      return RunSlowly(region_closings_, JobKind::kWithdrawal, request, [=, this] {
        WEFT_RETURN_IF_ERROR(ForClient(regions_.CloseRegion(attachment, close.key)));
        return request->Answer(Empty{});
      });
    }
    case Type::kOpenRegion: {
      WEFT_ASSIGN_OR_RETURN(const auto open, Decode<OpenRegion>(*request, fields));
      return look_up(open.name, [=, this] { return names_.FindRegion(*request, open); });
    }
    case Type::kCreateMemory: {
      WEFT_ASSIGN_OR_RETURN(const auto create, Decode<CreateMemory>(*request, fields));
      return finished(GiveMemory(*request, create));
    }
    case Type::kResumed:
      WEFT_RETURN_IF_ERROR(Decode<Resumed>(*request, fields).status());
      programs_.FinishResuming(attachment);
      return finished(request->Answer(Empty{}));
    default:
      return Status(ErrorCode::kProtocolError, Concat("this gateway knows no request of type ",
                                                      static_cast<int>(request->header.type)));
  }
}

RequestDispatcher::Turn RequestDispatcher::RunSlowly(JobGroup& group, JobKind kind,
                                                     const SharedRequest& request, Action action) {
  Client& client = *request->client;
  // At the bound, the first of the client's slow requests to finish lets it proceed.
  const bool has_room = ++client.slow_requests < kMaxSlowRequests;
  group.PostInOrder(TenantOf(client), kind, [this, request, action = std::move(action)] {
    const Status status = request->client->ended || stopping_ ? Status() : action();
    // A request that fails because we are stopping gets no answer, so the library repeats it to the
    // next gateway process.
    if (!status.ok() && !stopping_) request->Refuse(status);
    request->fds.clear();
    if (request->client->slow_requests-- == kMaxSlowRequests) {
      request->client->socket.Proceed();
    }
  });
  if (has_room) client.socket.Proceed();
  return Turn::kHandedOver;
}

// Tries `action` again if dead programs may hold what it needs. `status` is what its first try
// gave, and `ended` the count of ended attachments before that try.
Status RequestDispatcher::OutlastDeadHolders(FabricId fabric, const Action& action, Status status,
                                             uint64_t ended) {
  for (std::chrono::milliseconds pause(1); IsConflict(status) && pause <= kLongestPause;
       pause *= 2) {
    SleepFor(pause);
    attachments_.ReapDead(fabric);
    // Each refusal by a quota or a share is logged and counted, so such an action is tried again
    // only after an attachment has ended.
    const uint64_t before = std::exchange(ended, attachments_.ended_count());
    if (status.code() != ErrorCode::kResourceExhausted || ended != before) status = action();
  }
  return status;
}

Status RequestDispatcher::AddRegion(const ClientRequest& request, const CreateRegion& create) {
  if (!IsAccess(create.domain_access) || !IsAccess(create.fabric_access)) {
    return {ErrorCode::kInvalidArgument, "a region's access is none, read or read-write"};
  }
  WEFT_ASSIGN_OR_RETURN(UniqueFd memory, Duplicate(request.fds[0]));
  const absl::StatusOr<OpenedRegion> opened =
      regions_.CreateRegion(request.attachment().id, {.id = create.name,
                                                      .size = create.size,
                                                      .domain_access = create.domain_access,
                                                      .fabric_access = create.fabric_access,
                                                      .resume_key = create.resume_key,
                                                      .memory = std::move(memory)});
  if (!opened.ok()) return ForClient(opened.status());
  if (!request.Answer(CreateRegion::Reply{opened->name.ToString(), opened->key}).ok()) {
    request.client->socket.HangUp();
  }
  return {};
}

}  // namespace weft::attach
