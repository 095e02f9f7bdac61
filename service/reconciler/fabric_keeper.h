// Keeps one fabric as its manifests declare it. No fault of one keeper reaches another.
#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/reconciler/managed_resources.h"
#include "service/reconciler/pruning.h"
#include "service/reconciler/region_maker.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

// Spaces out the tries of work that fails after changing things, which programs can notice.
class Backoff {
 public:
  bool due() const { return std::chrono::steady_clock::now() >= next_try_; }

  void NoteFailure() {
    next_try_ = std::chrono::steady_clock::now() + wait_;
    wait_ = std::min(2 * wait_, kLongestWait);
  }

 private:
  static constexpr std::chrono::seconds kLongestWait = std::chrono::minutes(15);

  std::chrono::seconds wait_{5};
  std::chrono::steady_clock::time_point next_try_;
};

// A pass calls Admit for every fabric, and only then Apply and Prune, which can be slow.
class FabricKeeper {
 public:
  // `applied` is the last good revision of an earlier process, or null.
  FabricKeeper(std::string fabric, RevisionPtr applied, ManagedResources& managed,
               RegionMaker& regions)
      : fabric_(std::move(fabric)),
        managed_(managed),
        regions_(regions),
        applied_(std::move(applied)) {}

  // Takes what the manifests declare for the fabric, which may be nothing.
  void Want(const RevisionPtr& wanted);

  // Makes the changes to who may get in, whatever else is wrong.
  void Admit();
  // Makes all the other changes except deletions. If one fails, it makes none.
  void Apply();
  // Deletes what was removed, as far as nothing uses it.
  void Prune();

  // Each is null until there is such a revision.
  const RevisionPtr& wanted() const { return wanted_; }
  const RevisionPtr& applied() const { return applied_; }
  // Says why the fabric is not as declared, leaving aside the deletions that wait.
  absl::Status fault() const;
  const std::vector<std::string>& uses() const { return leftovers_.uses; }
  // Adds the fault as Provisioner::SetManifestFaults takes it.
  void AddFaultForPrograms(std::map<std::string, std::string>& faults) const;

 private:
  absl::Status ApplyWanted();
  void RestoreMissing();

  const std::string fabric_;
  ManagedResources& managed_;
  RegionMaker& regions_;

  RevisionPtr wanted_;
  RevisionPtr applied_;
  bool just_started_ = true;  // The manifests may have changed any number of times unseen.
  bool restored_ = false;     // RestoreMissing runs only once.

  // Admit and Apply are skipped while the resources are as each last left them.
  std::optional<ManagedResources::Stamps> admitted_at_;
  std::optional<ManagedResources::Stamps> applied_at_;

  absl::Status admit_failure_;
  absl::Status apply_failure_;
  Backoff apply_backoff_;
  Leftovers leftovers_;
  Backoff prune_backoff_;
};

}  // namespace weft::reconciler
