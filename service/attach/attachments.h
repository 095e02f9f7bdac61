#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "service/attach/client.h"
#include "service/attach/endpoints.h"
#include "service/attach/lock_files.h"
#include "service/attach/ticket.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/programs/program_attachments.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::attach {

// Decides when an attachment begins, resumes and ends. One is either live, with a client, or
// reserved: left by an earlier gateway process, with its lock still held. Thread-safe.
class Attachments {
 public:
  // Takes up the reservations of clients that are alive, and frees the others.
  Attachments(resources::ProgramAttachments& programs, const resources::Lookup& lookup,
              SharedResources& shared, Endpoints& endpoints, TicketSigner signer, LockFiles locks);

  // Attaches or resumes the client, and answers the request if that succeeds.
  Status Greet(const ClientRequest& request, const Hello& hello);

  // Returns once all that the client held is free, even if another thread got there first.
  void End(Client& client);
  // Frees the reservations whose locks have dropped.
  void ReapReservations();
  // Also ends the fabric's clients that have hung up, without waiting to be told of them.
  void ReapDead(FabricId fabric);

  // Hangs up on the client of an attachment that the gateway has already ended.
  void Revoke(AttachmentId id);

  // Passes the name that `origin` now has to the attachments that came from there.
  void OnPodNamed(const PodOrigin& origin);

  size_t live_count() const;
  size_t reserved_count() const;
  // The count rises only once all that an attachment held is free.
  uint64_t ended_count() const { return ended_count_; }

 private:
  Result<AttachmentInfo> Admit(const Client& client, const Hello& hello);
  Result<AttachmentInfo> Resume(const Hello& hello);
  Status CheckVersion(const Hello& hello);
  // Reports a refusal that belongs to no fabric, and returns `why`.
  Status ReportRefusal(const char* cause, Status why);
  void RecordPod(const Client& client);
  bool TakeReservation(AttachmentId id);
  void Free(AttachmentId id);

  resources::ProgramAttachments& programs_;
  const resources::Lookup& lookup_;
  SharedResources& shared_;
  Endpoints& endpoints_;
  const TicketSigner signer_;
  const LockFiles locks_;
  std::atomic<uint64_t> ended_count_ = 0;
  // This keeps a pod's old, empty name from overwriting the name that it has just been given.
  std::mutex naming_mutex_;
  mutable std::mutex mutex_;
  std::map<AttachmentId, std::shared_ptr<Client>> live_;
  std::set<AttachmentId> reserved_;
};

}  // namespace weft::attach
