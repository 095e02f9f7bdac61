#pragma once

#include <filesystem>
#include <span>

#include "dataplane/base/unique_fd.h"
#include "service/resources/model/resource_types.h"
#include "weft/status.h"

namespace weft::attach {

// One empty file for each attachment, on which its client holds a lock. The lock is how a new
// gateway process tells a client that has yet to reconnect from one that has died.
class LockFiles {
 public:
  // Makes the directory if it is missing.
  static Result<LockFiles> Open(std::filesystem::path directory);

  // The lock lasts until every copy of the descriptor is closed, so send it and keep none.
  Result<UniqueFd> CreateLocked(AttachmentId id) const;
  bool IsLocked(AttachmentId id) const;
  void Remove(AttachmentId id) const;
  void RemoveAllBut(std::span<const AttachmentId> kept) const;

 private:
  explicit LockFiles(std::filesystem::path directory) : directory_(std::move(directory)) {}

  std::filesystem::path PathOf(AttachmentId id) const;

  std::filesystem::path directory_;
};

}  // namespace weft::attach
