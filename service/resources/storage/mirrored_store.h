// The store of provisioned resources. SQLite takes a log that is damaged or gone for the end of
// history, and an empty file for a new one, so every change also goes to a second file. At the
// start, the one that has taken more changes is believed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/storage/store.h"

namespace weft::resources {

class RetainedFiles;

// Holds the gateway's id.
inline constexpr char kNodeRecord[] = "node";

// Not thread-safe.
class MirroredStore {
 public:
  // Fails as Store::Open does. Gives the newest records, and changes neither file.
  static absl::StatusOr<std::unique_ptr<MirroredStore>> Open(const std::string& state_dir,
                                                             std::vector<Record>& records);
  // Once those records have proved sound, makes both files hold them. Call it before any change.
  absl::Status Settle(const std::vector<Record>& records);
  // Tells `files` of each change from now on, before the change returns.
  void KeepInStep(RetainedFiles& files) { files_ = &files; }

  absl::Status Put(const Record& record);
  // Erases `name` and every record under "`name`/".
  absl::Status Erase(const std::string& name, Disposal disposal = Disposal::kDelete);

  uint64_t sequence() const { return sequence_; }
  // Counts on from `sequence`, after changes were lost for good.
  absl::Status SkipTo(uint64_t sequence);
  // How many changes resources.db lacked at the start, and got back from the mirror.
  uint64_t recovered_changes() const { return recovered_changes_; }

  absl::Status Damaged(const std::string& detail) const { return primary_->Damaged(detail); }

 private:
  explicit MirroredStore(const std::string& state_dir)
      : primary_path_(state_dir + "/resources.db"), mirror_path_(state_dir + "/mirror.db") {}

  void CompareWithMirror(std::vector<Record>& records);
  void RebuildMirror();
  absl::Status CopyToMirror();
  // A mirror that has missed a change is removed, so that nobody takes it for the truth.
  void DropMirrorUnless(const absl::Status& status);
  void RemoveMirror();

  const std::string primary_path_;
  const std::string mirror_path_;
  std::unique_ptr<Store> primary_;
  std::unique_ptr<Store> mirror_;  // Null while it cannot be written.
  RetainedFiles* files_ = nullptr;
  uint64_t sequence_ = 0;
  uint64_t recovered_changes_ = 0;
  std::string displaced_gateway_;  // The mirror's, if resources.db is another gateway's.
  bool mirror_fails_ = false;
};

}  // namespace weft::resources
