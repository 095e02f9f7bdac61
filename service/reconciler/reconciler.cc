#include "service/reconciler/reconciler.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/check.h"
#include "service/reconciler/managed_resources.h"
#include "service/reconciler/manifest_directory.h"
#include "service/reconciler/pruning.h"
#include "service/resources/conversions.h"
#include "service/text/quote.h"

namespace weft {
namespace {

using namespace std::chrono_literals;
using reconciler::Revision;

constexpr std::chrono::milliseconds kPassInterval = 1s;
// How long changed files must stay the same before they are believed.
constexpr std::chrono::milliseconds kSettleTime = 250ms;
constexpr int kMaxReadingsAtStart = 10;
constexpr size_t kMaxUsesShown = 4;

// Spaces out the tries of work that fails after changing things, which programs can notice.
class Backoff {
 public:
  bool due() const { return std::chrono::steady_clock::now() >= next_try_; }

  void NoteFailure() {
    next_try_ = std::chrono::steady_clock::now() + wait_;
    wait_ = std::min(2 * wait_, kLongestWait);
  }

 private:
  static constexpr std::chrono::seconds kLongestWait = 15min;

  std::chrono::seconds wait_ = 5s;
  std::chrono::steady_clock::time_point next_try_;
};

std::string DescribeWait(std::span<const std::string> uses) {
  const size_t shown = std::min(uses.size(), kMaxUsesShown);
  return absl::StrCat(
      "waiting to delete what is in use: ", absl::StrJoin(uses.first(shown), "; "),
      shown < uses.size() ? absl::StrCat("; and ", uses.size() - shown, " more") : "");
}

}  // namespace

class Reconciler::Impl {
 public:
  Impl(const std::filesystem::path& directory, const std::filesystem::path& applied_file,
       ResourceManager& resources, security::AuditLog& audit)
      : resources_(resources),
        directory_(directory),
        applied_file_(applied_file),
        managed_(resources, audit, directory) {
    spdlog::info("following the manifests in {}", text::Printable(directory.string()));
    Restore();
    for (int reading = 0; reading < kMaxReadingsAtStart && !settled_; ++reading) Read();
    Reconcile();
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }

  void Stop() { thread_ = {}; }

  Report report() const {
    const std::lock_guard lock(mutex_);
    return report_;
  }

  absl::Status CheckReady() const {
    const Report now = report();
    if (!now.failing || !resources_.ListFabricUsage().empty()) return absl::OkStatus();
    return absl::FailedPreconditionError("no fabric of the manifests could be applied");
  }

 private:
  void Restore() {
    absl::StatusOr<reconciler::AppliedFile::Content> content = applied_file_.Load();
    if (content.ok()) {
      applied_ = std::move(content->revision);
      applied_time_ = content->time;
    } else if (!absl::IsNotFound(content.status())) {
      spdlog::warn("{}: resources stay as they are until the manifests can be applied",
                   absl::StrCat(content.status().message()));
    }
  }

  void Run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "weft-reconcile");
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, settled_ ? kPassInterval : kSettleTime,
                             [&] { return stop.stop_requested(); })) {
      Read();
      Reconcile();
    }
  }

  void Read() {
    if (directory_.Reread()) {
      settled_ = false;
      candidate_.reset();
      return;
    }
    if (std::exchange(settled_, true)) return;
    absl::StatusOr<Revision> declared = directory_.Declared();
    refusal_ = declared.status();
    apply_backoff_ = {};
    if (!declared.ok()) return;
    // The same declarations may have moved to other lines, which errors name.
    const bool is_applied = applied_ && applied_->text() == declared->text();
    (is_applied ? applied_ : candidate_) = *std::move(declared);
  }

  void Reconcile() {
    const reconciler::ManagedResources::Stamps stamps = managed_.Refresh();
    if (candidate_ && apply_backoff_.due()) {
      refusal_ = Apply(*candidate_, stamps);
      if (refusal_.ok()) {
        applied_ = std::exchange(candidate_, std::nullopt);
        upkeep_backoff_ = {};
        spdlog::info("applied the manifests: {} resources, digest {}",
                     applied_->declarations().size(), applied_->digest());
        in_order_.reset();
      }
    }
    if (applied_ && upkeep_backoff_.due()) {
      // Planning is the costly part, and can find nothing while no etag has changed.
      upkeep_failure_ = stamps == in_order_ ? absl::OkStatus() : Repair(*applied_);
      in_order_ = upkeep_failure_.ok() && stamps == managed_.Refresh() ? std::optional(stamps)
                                                                       : std::nullopt;
      reconciler::Leftovers leftovers = Prune(managed_, *applied_);
      if (!leftovers.failure.ok()) upkeep_backoff_.NoteFailure();
      upkeep_failure_.Update(leftovers.failure);
      uses_ = std::move(leftovers.uses);
      if (upkeep_failure_.ok()) upkeep_backoff_ = {};
    }
    Publish();
  }

  // All of it or none. Deletions cannot be undone, so they are left until it has succeeded.
  absl::Status Apply(const Revision& revision, const reconciler::ManagedResources::Stamps& stamps) {
    WEFT_RETURN_IF_ERROR(CheckParentsStay(stamps, revision));
    // A tenant can take a name, which must not hold up the other tenants. Repair reports it.
    WEFT_ASSIGN_OR_RETURN(const auto steps,
                          Plan(managed_, revision.declarations(), ctl::AbsentSecret::kCleared,
                               ctl::TakenName::kLeftOut));
    const google::protobuf::Timestamp now = resources::WallTime();
    absl::Status status = applied_file_.WriteDraft(revision, now);
    if (status.ok()) status = Execute(managed_, steps);
    if (status.ok()) status = applied_file_.PublishDraft();
    if (status.ok()) {
      applied_time_ = now;
    } else {
      applied_file_.DiscardDraft();
      apply_backoff_.NoteFailure();
    }
    return status;
  }

  // One resource at a time, so that one that cannot be put right does not hold up the rest.
  absl::Status Repair(const Revision& revision) {
    absl::Status unplanned;
    absl::Status failed;
    for (const ctl::Declaration& each : revision.declarations()) {
      const auto steps = Plan(managed_, {&each, 1}, ctl::AbsentSecret::kCleared);
      unplanned.Update(steps.status());
      if (steps.ok()) failed.Update(Execute(managed_, *steps));
    }
    if (!failed.ok()) upkeep_backoff_.NoteFailure();
    return failed.ok() ? unplanned : failed;
  }

  void Publish() {
    const absl::Status& failure = refusal_.ok() ? upkeep_failure_ : refusal_;
    Report next{
        .failing = !failure.ok(), .pending_deletions = uses_.size(), .changes = managed_.changes()};
    if (applied_) {
      next.state.set_applied_digest(applied_->digest());
      *next.state.mutable_applied_time() = applied_time_;
    }
    if (next.failing) {
      next.state.set_error(text::Printable(absl::StrCat(failure.message())));
    } else if (!uses_.empty()) {
      next.state.set_error(DescribeWait(uses_));
    }
    const std::string& error = next.state.error();
    if (error != report().state.error()) {
      if (next.failing) {
        spdlog::error("cannot apply the manifests: {}", error);
      } else if (!error.empty()) {
        spdlog::warn("{}", error);
      } else {
        spdlog::info("the resources match the manifests again");
      }
    }
    const std::lock_guard lock(mutex_);
    report_ = std::move(next);
  }

  const ResourceManager& resources_;
  reconciler::ManifestDirectory directory_;
  reconciler::AppliedFile applied_file_;
  reconciler::ManagedResources managed_;

  bool settled_ = false;               // The last two readings agreed.
  std::optional<Revision> candidate_;  // What they declare, until it is applied.
  // Why that is not applied.
  absl::Status refusal_ = absl::AbortedError("the files change faster than they can be read");
  Backoff apply_backoff_;

  std::optional<Revision> applied_;  // The last good one, which repairs and deletions follow.
  google::protobuf::Timestamp applied_time_;
  std::optional<reconciler::ManagedResources::Stamps> in_order_;  // When last found to match it.
  absl::Status upkeep_failure_;
  Backoff upkeep_backoff_;
  std::vector<std::string> uses_;

  mutable std::mutex mutex_;
  Report report_;
  std::jthread thread_;
};

Reconciler::Reconciler(const std::filesystem::path& directory,
                       const std::filesystem::path& applied_file, ResourceManager& resources,
                       security::AuditLog& audit)
    : impl_(std::make_unique<Impl>(directory, applied_file, resources, audit)) {}

Reconciler::~Reconciler() = default;

void Reconciler::Stop() { impl_->Stop(); }

Reconciler::Report Reconciler::report() const { return impl_->report(); }

absl::Status Reconciler::CheckReady() const { return impl_->CheckReady(); }

}  // namespace weft
