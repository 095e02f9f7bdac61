// The notes that say what each retained file is, in case the store forgets.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "weft/v1/storage.pb.h"

namespace weft::resources {

// The team that owns a fabric. The fabric's name does not tell, since a name can be given to
// another team.
struct Tenant {
  static Tenant Of(const v1::Fabric& fabric);
  static Tenant Of(const v1::RegionNote& note) { return {note.fabric_uid(), note.secret_digest()}; }

  // True for the very same fabric, and for one of the same name that has the same secret.
  bool Is(const Tenant& other) const {
    return fabric_uid == other.fabric_uid ||
           (!secret_digest.empty() && secret_digest == other.secret_digest);
  }

  std::string fabric_uid;
  std::string secret_digest;  // Empty if it has no secret.
};

// A directory of notes, each named for its file. A note is never inside that file, which programs
// can write.
class RegionNotes {
 public:
  RegionNotes(std::string directory, bool sync) : directory_(std::move(directory)), sync_(sync) {}

  // Each takes the name of a region's file.

  // Gives nothing if the note is missing or damaged.
  std::optional<v1::RegionNote> Read(const std::string& file) const;
  // After a failure there is no note, because an outdated one could give wrong access or state.
  absl::Status Write(const std::string& file, const v1::RegionNote& note) const;
  void Remove(const std::string& file) const;
  // Removes the notes of files that `region_dir` lacks.
  void RemoveStrays(const std::string& region_dir) const;

 private:
  std::string PathOf(const std::string& file) const;
  absl::Status Replace(const std::string& path, const std::string& content) const;

  const std::string directory_;
  const bool sync_;
};

}  // namespace weft::resources
