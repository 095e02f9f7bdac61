// The steps that change more than one table. Each leaves the tables, the quotas, the stores, the
// dataplane and the watchers in agreement.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/waiting.h"
#include "service/resources/catalog/attachment_table.h"
#include "service/resources/catalog/catalog.h"
#include "service/resources/catalog/dataplane.h"
#include "service/resources/catalog/management.h"
#include "service/resources/catalog/openings.h"
#include "service/resources/catalog/served_resources.h"
#include "service/resources/catalog/watch.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/resources/storage/mirrored_store.h"
#include "service/resources/storage/reservations.h"

namespace weft::resources {

// Only an Edit, and the code that starts the gateway, sees all of these. Every other class is
// given the few that it needs.
struct Tables {
  const std::shared_ptr<SharedResources> shared;
  const std::unique_ptr<MirroredStore> store;
  ServedResources served;
  Reservations reservations;
  Catalog catalog;
  Management management{catalog};
  AttachmentTable attachments{reservations, *shared};
  Openings openings{reservations, shared->refusals()};
  Watchers watchers{management, served.address()};
};

// Owns the locks under which edits are made, and tells of what they have closed. Thread-safe.
class Editor {
 public:
  explicit Editor(Tables& tables) : tables_(tables) {}

  // Guards the entries and every table but the store. Never hold it across anything slow.
  [[nodiscard]] std::unique_lock<std::mutex> Lock() const { return std::unique_lock(mutex_); }

  // Each replaces the earlier handler, and returns once that is no longer running.
  void OnRevoked(std::function<void(const Revocation&)> handler);
  void OnEndpointClosed(std::function<void(const EndpointInfo&)> handler);
  // If an edit has closed this endpoint, waits until no device can touch its memory.
  void AwaitWithdrawal(EndpointId id);

 private:
  friend class Edit;

  Tables& tables_;
  // Guards the store. It is taken first, so that its holder can free `mutex_` while the disk syncs.
  std::mutex provisioning_mutex_;

  mutable std::mutex mutex_;
  std::function<void(const EndpointInfo&)> on_endpoint_closed_;
  std::set<EndpointId> withdrawing_endpoints_;
  Condition endpoints_withdrawn_;

  std::mutex revocation_mutex_;
  std::function<void(const Revocation&)> on_revoked_;
};

// Holds the editor's lock. What is slow to free, the wait for the RDMA devices and the news of
// revocations are left to its end, when the lock is free again.
class Edit {
 public:
  // Only kProvisioning may commit, revise or delete what is not ephemeral. Those steps let go of
  // the lock meanwhile: programs may come and go, but nothing else that is provisioned changes.
  enum class Scope : uint8_t { kMemory, kProvisioning };
  enum class Quota : uint8_t { kEnforced, kIgnored };

  explicit Edit(Editor& editor, Scope scope = Scope::kMemory);
  ~Edit();

  // Takes a new entry's name, its part of the quotas and its footprint.
  absl::Status Claim(const EntryPtr& entry, Quota quota = Quota::kEnforced);
  // Makes and claims an endpoint or a region that goes with `owner`. An empty `id` is made up.
  absl::StatusOr<EntryPtr> ClaimEphemeral(AttachmentId owner, std::string_view id,
                                          const Resource& wanted);
  // Makes a program's claimed region one that will be provisioned, and so outlast the program.
  absl::Status Disown(Entry& region);
  // Raises the size of a claimed region, and with that its part of the quotas.
  absl::Status Enlarge(Entry& region, uint64_t size);
  // Serves, stores and shows a claimed entry. On failure it is removed.
  absl::Status Commit(const EntryPtr& entry);
  // Shows a claimed entry that is already served and stored.
  void Publish(Entry& entry);
  // Stores a live entry's new form, and then gives it effect.
  absl::Status Revise(const EntryPtr& entry, Resource resource, const Handles& handles);
  // Gives the new form effect without storing it, for what need not outlive this process.
  absl::Status Apply(const EntryPtr& entry, Resource resource, const Handles& handles);
  // Revises the entry. If that fails, as on a full disk, applies the change and returns the error.
  absl::Status ReviseOrApply(const EntryPtr& entry, const Resource& resource,
                             const Handles& handles);
  // Erases a live entry and all that it holds, and revokes what programs were using.
  absl::Status Delete(const EntryPtr& entry, Disposal disposal = Disposal::kDelete);
  // Takes an entry with no children out of everything but the provisioned store.
  void Remove(const EntryPtr& entry);

  absl::Status Serve(const EntryPtr& entry) { return tables_.served.Serve(entry); }
  // Takes a region's memory away, and its keys out of service.
  void DropMemory(Entry& region);

  // Gives a program its hold on a claimed or provisioned endpoint, under a new id.
  absl::Status Open(const EntryPtr& endpoint, AttachmentId attachment, std::string_view gateway_id,
                    UplinkFiles& uplink);
  // Gives a program back the hold that was reserved for it.
  absl::Status Reopen(const EntryPtr& endpoint, UplinkFiles& uplink);
  // Records a hold that the dataplane and the reservations already know.
  void AddOpening(const EntryPtr& endpoint, Opening opening);
  // Ends the hold on an endpoint. An ephemeral endpoint goes with it.
  void CloseOpening(const EntryPtr& endpoint);

  // These three ignore an attachment that has ended.
  void SetPod(AttachmentId id, const PodName& pod);
  // Frees the endpoints and regions that are still only reserved for the attachment.
  void RemoveReserved(AttachmentId id);
  // Frees all that the attachment holds.
  void RemoveAttachment(AttachmentId id);
  // Removes an attachment against the will of its program, which is told `reason`.
  void RevokeAttachment(AttachmentId id, const std::string& reason);

 private:
  absl::Status Save(const Entry& entry, const Resource& resource, const Handles& handles);
  // Makes the entry's holding its footprint, whether or not there is room.
  void Recount(Entry& entry);
  void EndOpening(Entry& endpoint);
  void AwaitAtEnd(Dataplane::Withdrawal withdrawal) {
    withdrawals_.push_back(std::move(withdrawal));
  }

  Editor& editor_;
  Tables& tables_;
  std::unique_lock<std::mutex> provisioning_lock_;
  std::unique_lock<std::mutex> lock_;
  std::vector<std::shared_ptr<const void>> released_;
  std::vector<EndpointId> withdrawing_endpoints_;
  std::vector<Dataplane::Withdrawal> withdrawals_;
  std::vector<Revocation> revocations_;
};

// Removes a claimed entry unless it has been committed by then. Must outlast any Edit around it.
class ClaimGuard {
 public:
  ClaimGuard(Editor& editor, EntryPtr entry) : editor_(editor), entry_(std::move(entry)) {}
  ClaimGuard(const ClaimGuard&) = delete;
  ClaimGuard& operator=(const ClaimGuard&) = delete;
  ~ClaimGuard();

 private:
  Editor& editor_;
  EntryPtr entry_;
};

}  // namespace weft::resources
