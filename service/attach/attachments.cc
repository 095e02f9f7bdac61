#include "service/attach/attachments.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/formats/upgrade_step.h"

namespace weft::attach {
namespace {

uint32_t Milliseconds(Duration span) {
  return static_cast<uint32_t>(
      std::min<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(span).count(),
                        std::numeric_limits<uint32_t>::max()));
}

}  // namespace

Attachments::Attachments(resources::ProgramAttachments& programs, const resources::Lookup& lookup,
                         SharedResources& shared, Endpoints& endpoints, TicketSigner signer,
                         LockFiles locks)
    : programs_(programs),
      lookup_(lookup),
      shared_(shared),
      endpoints_(endpoints),
      signer_(std::move(signer)),
      locks_(std::move(locks)) {
  const std::vector<AttachmentId> left = programs_.ListReservedAttachments();
  locks_.RemoveAllBut(left);
  reserved_.insert(left.begin(), left.end());
  ReapReservations();
  if (!reserved_.empty()) {
    spdlog::info("attachments kept for programs that have yet to reconnect: {}", reserved_.size());
  }
}

Status Attachments::Greet(const ClientRequest& request, const Hello& hello) {
  Client& client = *request.client;
  WEFT_RETURN_IF_ERROR(CheckVersion(hello));
  const std::lock_guard lifecycle(client.lifecycle);
  const auto opening = endpoints_.HoldRevocations();
  if (client.ended) return {ErrorCode::kClosed, "the socket is closed"};

  UniqueFd lock_file;
  if (hello.ticket.empty()) {
    Result<AttachmentInfo> attached = Admit(client, hello);
    if (!attached.ok()) return attached.status();
    Result<UniqueFd> locked = locks_.CreateLocked(attached->id);
    if (!locked.ok()) {
      programs_.Detach(attached->id);
      return locked.status();
    }
    lock_file = *std::move(locked);
    client.attachment = *std::move(attached);
  } else {
    WEFT_ASSIGN_OR_RETURN(client.attachment, Resume(hello));
  }
  client.socket.ChargeTo(shared_, client.attachment.fabric.id);
  client.admitted = true;
  const AttachmentInfo& attachment = client.attachment;
  {
    const std::lock_guard lock(mutex_);
    live_[attachment.id] = request.client;
  }
  RecordPod(client);
  spdlog::debug("attachment {:016x} to {}/{} {}", attachment.id, attachment.fabric.name,
                attachment.domain, hello.ticket.empty() ? "began" : "resumed");

  const Hello::Reply reply{.ticket = signer_.Sign(attachment.id, hello.domain),
                           .gateway = lookup_.advertised_address(),
                           .fabric = attachment.fabric.id,
                           .peer_timeout_ms = Milliseconds(attachment.fabric.peer_timeout),
                           .restart_grace_ms = Milliseconds(attachment.fabric.restart_grace),
                           .max_unexpected_messages = attachment.fabric.max_unexpected_messages,
                           .direct_local = attachment.fabric.direct_local,
                           .inline_threshold = attachment.fabric.inline_threshold,
                           .transports = attachment.fabric.transports,
                           .clock = ClockSample::Take()};
  const int fd = lock_file.get();
  if (const Status sent = request.Answer(reply, std::span(&fd, lock_file.valid() ? 1 : 0));
      !sent.ok()) {
    request.Refuse(sent);
    client.socket.HangUp();
  }
  return {};
}

Result<AttachmentInfo> Attachments::Admit(const Client& client, const Hello& hello) {
  WEFT_ASSIGN_OR_RETURN(const uint32_t user_id, client.socket.user_id());
  absl::StatusOr<AttachmentInfo> attached =
      programs_.Attach(hello.domain, Applicant{user_id, hello.token});
  if (!attached.ok()) return ForClient(attached.status());
  return *std::move(attached);
}

// The ticket and the lock stand for the token, which may have changed since.
Result<AttachmentInfo> Attachments::Resume(const Hello& hello) {
  const std::optional<AttachmentId> id = signer_.Verify(hello.ticket, hello.domain);
  if (!id) {
    return ReportRefusal(
        "ticket", {ErrorCode::kNotFound,
                   "the ticket is not one that this gateway gave for this domain: attach anew"});
  }
  if (!locks_.IsLocked(*id) || !TakeReservation(*id)) {
    return Status(ErrorCode::kNotFound, "the gateway keeps no place for this ticket: attach anew");
  }
  absl::StatusOr<AttachmentInfo> resumed = programs_.Resume(*id);
  if (resumed.ok()) return *std::move(resumed);
  Free(*id);
  return Status(ErrorCode::kNotFound, absl::StrCat(resumed.status().message()));
}

Status Attachments::CheckVersion(const Hello& hello) {
  if (hello.oldest_version <= kVersion && kVersion <= hello.newest_version) return {};
  const std::string problem = Concat("its library speaks attach version ", hello.newest_version,
                                     " and the gateway version ", kVersion);
  shared_.refusals().other_releases().NoteLibrary(problem);
  return ReportRefusal("version", {ErrorCode::kProtocolError, Concat(problem, "; ", kUpgradeStep)});
}

Status Attachments::ReportRefusal(const char* cause, Status why) {
  shared_.refusals().Report(0, Refusals::Kind::kAttach, cause,
                            Concat("a program may not attach: ", why.message()));
  return why;
}

void Attachments::End(Client& client) {
  const std::lock_guard lifecycle(client.lifecycle);
  const AttachmentId id = client.attachment.id;
  if (client.ended.exchange(true) || id == 0) return;
  endpoints_.Forget(id);
  Free(id);
  const std::lock_guard lock(mutex_);
  live_.erase(id);
}

void Attachments::ReapReservations() {
  std::unique_lock lock(mutex_);
  const std::vector<AttachmentId> reserved(reserved_.begin(), reserved_.end());
  lock.unlock();
  for (const AttachmentId id : reserved) {
    if (!locks_.IsLocked(id) && TakeReservation(id)) Free(id);
  }
}

void Attachments::ReapDead(FabricId fabric) {
  ReapReservations();
  std::vector<std::shared_ptr<Client>> clients;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, client] : live_) {
      if (client->attachment.fabric.id == fabric) clients.push_back(client);
    }
  }
  for (const std::shared_ptr<Client>& client : clients) {
    if (client->socket.hung_up()) End(*client);
  }
}

void Attachments::Revoke(AttachmentId id) {
  if (TakeReservation(id)) return Free(id);
  const std::lock_guard lock(mutex_);
  if (const auto found = live_.find(id); found != live_.end()) {
    found->second->socket.FlushLast();
    found->second->socket.HangUp();
  }
}

void Attachments::OnPodNamed(const PodOrigin& origin) {
  std::vector<std::shared_ptr<Client>> clients;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, client] : live_) {
      if (client->origin.get() == &origin) clients.push_back(client);
    }
  }
  for (const std::shared_ptr<Client>& client : clients) RecordPod(*client);
}

// The pod is always that of the socket that accepted the client, even on resuming, because a ticket
// can be handed to a program elsewhere.
void Attachments::RecordPod(const Client& client) {
  const std::lock_guard lock(naming_mutex_);
  programs_.SetPod(client.attachment.id, client.origin ? client.origin->name() : PodName());
}

size_t Attachments::live_count() const {
  const std::lock_guard lock(mutex_);
  return live_.size();
}

size_t Attachments::reserved_count() const {
  const std::lock_guard lock(mutex_);
  return reserved_.size();
}

bool Attachments::TakeReservation(AttachmentId id) {
  const std::lock_guard lock(mutex_);
  return reserved_.erase(id) == 1;
}

void Attachments::Free(AttachmentId id) {
  programs_.Detach(id);
  locks_.Remove(id);
  ++ended_count_;
  spdlog::debug("attachment {:016x} ended", id);
}

}  // namespace weft::attach
