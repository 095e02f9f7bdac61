// Reads a directory of manifests, and the secrets that they name.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

// Contents are compared, not times or inodes, so it does not matter how the files are replaced.
class ManifestDirectory {
 public:
  explicit ManifestDirectory(std::filesystem::path path) : path_(std::move(path)) {}

  // Reads every file again, and says whether anything differs from the reading before. Files that
  // are being written may not fit together, so trust only a reading that comes twice running.
  bool Reread();

  // What the latest reading declares.
  absl::StatusOr<Revision> Declared() const;

 private:
  using Files = std::map<std::string, std::string>;  // Contents by path.
  using Secrets = std::map<std::string, absl::StatusOr<std::string>>;

  absl::StatusOr<std::filesystem::path> FindVersion() const;
  absl::StatusOr<Files> ReadManifests(const std::filesystem::path& version) const;
  Secrets ReadSecrets() const;

  const std::filesystem::path path_;
  absl::StatusOr<Files> manifests_;
  absl::StatusOr<std::vector<ctl::Declaration>> parsed_;  // Of manifests_, without secrets_.
  Secrets secrets_;
};

}  // namespace weft::reconciler
