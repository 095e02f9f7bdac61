#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/status.h"
#include "dataplane/base/unique_fd.h"
#include "service/weftd/settings.h"

namespace weft::weftd {

// The directories that a gateway works in. While it lives, no other gateway gets the same state
// or region directory. Unless Keep is called, it removes what a failed start has added.
class Directories {
 public:
  Directories() = default;
  Directories(const Directories&) = delete;
  Directories& operator=(const Directories&) = delete;
  ~Directories();

  // Locks the directories that exist, and changes nothing. It waits for a gateway that is stopping.
  absl::Status LockExisting(const Settings& settings);
  // Makes and locks the directories that were missing.
  absl::Status Create(const Settings& settings);

  // Notes that a file or tree is about to be made if it is missing, and returns whether it is
  // missing.
  bool Expect(const std::filesystem::path& path);

  void Keep();

  // Tells a successor that the directories will soon be free.
  void AnnounceStopping();
  // Says whether another gateway had the directories until just now, and so may still be closing
  // its ports.
  bool had_predecessor() const { return had_predecessor_; }

 private:
  absl::Status Make(const std::filesystem::path& directory, mode_t mode, const char* flag);
  absl::Status Lock(const std::filesystem::path& directory, const char* flag, UniqueFd& lock);

  UniqueFd state_lock_;
  UniqueFd region_lock_;
  bool had_predecessor_ = false;
  std::vector<std::filesystem::path> new_directories_;
  std::vector<std::filesystem::path> new_contents_;
};

}  // namespace weft::weftd
