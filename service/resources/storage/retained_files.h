// Accounts for every retained file in the region directory. Each is either a stored region's or
// set aside, and nothing else in the gateway deletes one. A file that is set aside stays where it
// is, so a store that knows it finds it again.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/storage/region_memory.h"
#include "service/resources/storage/region_notes.h"
#include "service/resources/storage/store.h"

namespace weft::resources {

struct RetainedFile {
  uint64_t id = 0;      // The memory id that it has, or will have once a region takes it.
  std::string name;     // Its name in the region directory.
  v1::RegionNote note;  // With no region if the file came without a note.
  // The rest is for those that are set aside.
  uint64_t held_bytes = 0;
  Holding room;            // Those bytes, of the region budget and the region directory.
  bool forgotten = false;  // The store that knew it was lost, or went back in time.
  bool reserved = false;   // A region is about to take it.
};

// Thread-safe. The slow work of a change is done under one lock, and listing takes only another.
class RetainedFiles {
 public:
  // What the notes know and the store does not.
  struct Lead {
    uint64_t sequence = 0;  // The store's sequence as the notes saw it, if that is higher.
    std::vector<v1::Region> regions;  // Newer forms of stored regions.
  };

  // Deletes only what an earlier process was still writing, and had acknowledged to nobody.
  static absl::StatusOr<std::unique_ptr<RetainedFiles>> Open(const ResourceOptions& options,
                                                             std::shared_ptr<MemoryPool> pool,
                                                             const std::vector<Record>& records,
                                                             uint64_t sequence);
  const Lead& lead() const { return lead_; }

  // The store calls these after each change.
  void OnStored(const Record& record, uint64_t sequence);
  void OnErased(const std::string& name, Disposal disposal, uint64_t sequence);

  std::vector<RetainedFile> ListSetAside() const;
  v1::SetAside Describe(const RetainedFile& file) const;

  // Readies a file that is set aside for RegionMemory::Reopen with `size`, and keeps Purge away
  // while the result is held. It stops being set aside when a record names it.
  absl::StatusOr<std::shared_ptr<void>> Reserve(uint64_t id, uint64_t size);
  // INVALID_ARGUMENT unless a file with no note can have been a region of `size`.
  absl::Status CheckSize(const RetainedFile& file, uint64_t size) const;
  absl::Status Purge(uint64_t id);

  // Until this is called, nothing expires.
  void SetGrace(std::chrono::milliseconds grace) { grace_ = grace; }
  // Notes that time has passed, and forgets files that somebody removed by hand. Deletes those
  // whose grace period is over, and returns them.
  std::vector<RetainedFile> Age(std::chrono::milliseconds elapsed);

 private:
  RetainedFiles(const ResourceOptions& options, std::shared_ptr<MemoryPool> pool);

  std::string PathOf(const RetainedFile& file) const { return directory_ + "/" + file.name; }
  std::string FileNameOf(uint64_t id) const;
  std::optional<RetainedFile> FileOf(const Record& record) const;
  absl::Status Survey();
  void CheckNote(RetainedFile& owned);
  void AddUnknown(const std::string& name, uint64_t id);
  void NoteTenant(const v1::Fabric& fabric);
  void WriteNote(RetainedFile& file);
  void SetAside(RetainedFile file, v1::SetAside::Reason reason);
  void KeepRemains(RetainedFile file);
  void PurgeRemainsOf(const v1::Region& region);
  void Hold(RetainedFile file);
  void Show(const RetainedFile& file);
  void Forget(uint64_t id);
  absl::Status Unlink(const RetainedFile& file) const;
  absl::StatusOr<RetainedFile> FindUnreserved(uint64_t id) const;

  const std::string directory_;
  const std::shared_ptr<MemoryPool> pool_;
  const RegionNotes notes_;
  Lead lead_;
  std::atomic<std::chrono::milliseconds> grace_ = std::chrono::milliseconds::max();

  std::mutex change_mutex_;
  uint64_t sequence_ = 0;
  std::map<std::string, Tenant> tenants_;      // The key is "F".
  std::map<std::string, RetainedFile> owned_;  // By the region's name.

  mutable std::mutex list_mutex_;
  std::map<uint64_t, RetainedFile> set_aside_;
};

}  // namespace weft::resources
