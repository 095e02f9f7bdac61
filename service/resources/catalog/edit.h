// The steps that change the catalog. Each keeps the indexes, quotas, stores, dataplane and watchers
// in agreement.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "service/resources/catalog/catalog.h"

namespace weft::resources {

// Holds the catalog's lock. What is slow to free, the wait for the RDMA devices and the news of
// revocations are left to its end.
class Edit {
 public:
  // Only kProvisioning may commit, revise or delete what is not ephemeral. Those steps let go of
  // the lock meanwhile: programs may come and go, but nothing else that is provisioned changes.
  enum class Scope : uint8_t { kMemory, kProvisioning };
  enum class Quota : uint8_t { kEnforced, kIgnored };

  explicit Edit(Catalog& catalog, Scope scope = Scope::kMemory);
  ~Edit();

  // Takes a new entry's name, its part of the quotas and its footprint.
  absl::Status Claim(const EntryPtr& entry, Quota quota = Quota::kEnforced);
  // Adds to a claimed region's share.
  absl::Status Enlarge(Entry& region, uint64_t size);
  // Serves, stores and shows a claimed entry. On failure it is removed.
  absl::Status Commit(const EntryPtr& entry);
  // Shows a claimed entry that is already served and stored.
  void Publish(Entry& entry);
  // Stores a live entry's new form, and then gives it effect.
  absl::Status Revise(const EntryPtr& entry, Resource resource, const Handles& handles);
  // The second half of Revise, for what need not outlive this process.
  absl::Status Apply(const EntryPtr& entry, Resource resource, const Handles& handles);
  // Erases a live entry and all that it holds, and revokes what programs were using.
  absl::Status Delete(const EntryPtr& entry, Disposal disposal = Disposal::kDelete);
  // Takes an entry with no children out of everything but the provisioned store.
  void Remove(const EntryPtr& entry);

  // Tells the dataplane of a fabric, a domain, or a region that has memory or is reserved.
  absl::Status Serve(const EntryPtr& entry);
  // Takes a region's memory away, and its keys out of service.
  void DropMemory(Entry& region);

  // Records a program's hold on an endpoint, which the dataplane and the reservations already know.
  void AddOpening(const EntryPtr& endpoint, Opening opening);
  // Ends it. An ephemeral endpoint goes with it.
  void CloseOpening(const EntryPtr& endpoint);
  // Frees all that the attachment holds.
  void RemoveAttachment(AttachmentId id);
  // The same against its program's will, who is told `reason`.
  void RevokeAttachment(AttachmentId id, const std::string& reason);

  // Tells watchers that `entry` changed. `before` is null if it is new.
  void Announce(const Entry& entry, const Resource* before);

 private:
  absl::Status Save(const Entry& entry, const Resource& resource, const Handles& handles);
  // Makes the entry's holding its footprint, whether or not there is room.
  void Recount(Entry& entry);
  void EraseReservation(const std::string& name);
  void Withdraw(Entry& entry);
  void EndOpening(Entry& endpoint);
  void AwaitAtEnd(Dataplane::Withdrawal withdrawal);

  Catalog& catalog_;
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
  ClaimGuard(Catalog& catalog, EntryPtr entry) : catalog_(catalog), entry_(std::move(entry)) {}
  ClaimGuard(const ClaimGuard&) = delete;
  ClaimGuard& operator=(const ClaimGuard&) = delete;
  ~ClaimGuard();

 private:
  Catalog& catalog_;
  EntryPtr entry_;
};

FabricId FabricIdOf(const std::string& fabric);  // "F".

// Gives a region keys that nobody holds.
void DrawKeys(Handles& handles);

}  // namespace weft::resources
