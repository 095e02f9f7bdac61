// Reads a directory of manifests, and the secrets that they name.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/reconciler/declarations.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

// What the directory held at one moment.
struct DirectoryContents {
  Revisions fabrics;
  std::vector<absl::Status> stray_faults;  // Declarations explains this member and the next.
  bool incomplete = false;
};

// Contents are compared, not times or inodes, so it does not matter how the files are replaced.
class ManifestDirectory {
 public:
  explicit ManifestDirectory(std::filesystem::path path) : path_(std::move(path)) {}

  // Reads every file again. Gives the same object as before if nothing differs, and null if the
  // directory was replaced meanwhile. Files that are being written may not fit together, so trust
  // only what comes twice running. `known` is as for ReadDeclarations.
  std::shared_ptr<const DirectoryContents> Read(const Sources& known);

 private:
  using Secrets = std::map<std::string, absl::StatusOr<std::string>>;

  absl::StatusOr<std::filesystem::path> FindVersion() const;
  absl::StatusOr<ManifestFiles> ReadManifests(const std::filesystem::path& version) const;
  Secrets ReadSecrets() const;
  DirectoryContents Assemble() const;

  const std::filesystem::path path_;
  absl::StatusOr<ManifestFiles> manifests_;
  Declarations parsed_;  // This is parsed from manifests_.
  Secrets secrets_;
  // This is assembled from parsed_ and secrets_.
  std::shared_ptr<const DirectoryContents> reading_;
};

}  // namespace weft::reconciler
