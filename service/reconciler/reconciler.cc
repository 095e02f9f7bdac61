#include "service/reconciler/reconciler.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "service/reconciler/applied_file.h"
#include "service/reconciler/fabric_keeper.h"
#include "service/reconciler/manifest_directory.h"
#include "service/resources/model/conversions.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/text/quote.h"

namespace weft {
namespace {

using namespace std::chrono_literals;
using reconciler::DirectoryContents;
using reconciler::FabricKeeper;
using reconciler::RevisionPtr;
using reconciler::Revisions;
using reconciler::Sources;

constexpr std::chrono::milliseconds kPassInterval = 1s;
// Changed files must stay the same for this long before they are believed.
constexpr std::chrono::milliseconds kSettleTime = 250ms;
constexpr int kMaxReadingsAtStart = 10;
constexpr size_t kMaxItemsShown = 4;

std::string Abridge(std::span<const std::string> items) {
  const size_t shown = std::min(items.size(), kMaxItemsShown);
  return absl::StrCat(
      absl::StrJoin(items.first(shown), "; "),
      shown < items.size() ? absl::StrCat("; and ", items.size() - shown, " more") : "");
}

std::string TextOf(const absl::Status& fault) {
  return text::Printable(absl::StrCat(fault.message()));
}

}  // namespace

class Reconciler::Impl {
 public:
  Impl(const std::filesystem::path& directory, const std::filesystem::path& applied_file,
       const resources::Lookup& lookup, resources::Provisioner& provisioner,
       security::AuditLog& audit)
      : lookup_(lookup),
        directory_(directory),
        applied_file_(applied_file),
        managed_(provisioner, audit, directory),
        regions_(managed_, [this] { Wake(); }) {
    spdlog::info("following the manifests in {}", text::Printable(directory.string()));
    Restore();
    for (int reading = 0; reading < kMaxReadingsAtStart && !settled_; ++reading) Read();
    Reconcile();
    regions_.AwaitIdle();
    Reconcile();
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }

  ~Impl() { Stop(); }

  void Stop() {
    thread_ = {};
    regions_.Stop();
  }

  Report report() const {
    const std::lock_guard lock(mutex_);
    return report_;
  }

  absl::Status CheckReady() const {
    const std::lock_guard lock(mutex_);
    if (ready_) return absl::OkStatus();
    // The probes are open to all, so the fault, which names tenants, is not given here.
    return absl::FailedPreconditionError(
        "no fabric of the manifests could be applied: `weftctl get node` and the log say why");
  }

 private:
  void Restore() {
    absl::StatusOr<reconciler::AppliedFile::Content> content = applied_file_.Load();
    if (content.ok()) {
      applied_ = std::move(content->fabrics);
      applied_time_ = content->time;
      digest_ = reconciler::Join(applied_).digest();
      sources_ = std::move(content->sources);
    } else if (!absl::IsNotFound(content.status())) {
      spdlog::warn("{}: resources stay as they are until the manifests can be applied",
                   TextOf(content.status()));
    }
    for (const auto& [fabric, revision] : applied_) {
      keepers_.try_emplace(fabric, fabric, revision, managed_, regions_);
    }
  }

  void Wake() {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    wakeup_.notify_all();
  }

  void Run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "weft-reconcile");
    auto last_reading = std::chrono::steady_clock::now();
    while (true) {
      std::unique_lock lock(mutex_);
      const auto next_reading = last_reading + (settled_ ? kPassInterval : kSettleTime);
      wakeup_.wait_until(lock, stop, next_reading, [this] { return std::exchange(woken_, false); });
      lock.unlock();
      if (stop.stop_requested()) return;
      if (std::chrono::steady_clock::now() >= next_reading) {
        Read();
        last_reading = std::chrono::steady_clock::now();
      }
      Reconcile();
    }
  }

  // Returns all that the manifests are known to have declared, and not to have dropped since.
  Sources KnownResources() const {
    Sources known = sources_;
    const reconciler::ManagedResources::Stamps stamps = managed_.provisioner().ListManaged();
    const auto add = [&](const std::string& name) {
      for (std::string each = name; !each.empty();
           each = std::string(resources::ParentName(each))) {
        if (stamps.contains(each) && stamps.at(each).removed) return;
      }
      known.try_emplace(name);
    };
    for (const auto& [name, stamp] : stamps) add(name);
    for (const auto& [fabric, revision] : applied_) {
      for (const ctl::Declaration& each : revision->declarations()) add(each.name.Full());
    }
    return known;
  }

  RevisionPtr DeclaredIn(const DirectoryContents& reading, const std::string& fabric) const {
    const auto found = reading.fabrics.find(fabric);
    return found == reading.fabrics.end() ? nothing_ : found->second;
  }

  // Each fabric is believed once it reads the same twice running, however busy other files are.
  void Read() {
    const auto before = std::exchange(latest_, directory_.Read(KnownResources()));
    settled_ = latest_ != nullptr && latest_ == before;
    if (latest_ == nullptr || before == nullptr) return;
    const auto add_keeper = [this](const std::string& fabric) {
      keepers_.try_emplace(fabric, fabric, nullptr, managed_, regions_);
    };
    for (const auto& [name, stamp] : managed_.provisioner().ListManaged()) {
      add_keeper(resources::Shorten(name).fabric);
    }
    for (const auto& [fabric, revision] : latest_->fabrics) add_keeper(fabric);
    for (auto& [fabric, keeper] : keepers_) {
      const RevisionPtr declared = DeclaredIn(*latest_, fabric);
      if (settled_ || *declared == *DeclaredIn(*before, fabric)) keeper.Want(declared);
    }
    if (latest_->stray_faults == before->stray_faults) stray_faults_ = latest_->stray_faults;
  }

  void Reconcile() {
    for (auto& [fabric, keeper] : keepers_) keeper.Admit();
    for (auto& [fabric, keeper] : keepers_) keeper.Apply();
    Record();
    for (auto& [fabric, keeper] : keepers_) {
      if (keeper.wanted() != nothing_ || (latest_ != nullptr && !latest_->incomplete)) {
        keeper.Prune();
      }
    }
    Publish();
    std::erase_if(keepers_, [this](const auto& each) {
      return each.second.applied() == nothing_ && each.second.wanted() == nothing_ &&
             managed_.StampsOf(each.first).empty();
    });
  }

  // Brings the digest and the file up to date. A disk that is full holds up nothing but the file.
  void Record() {
    Revisions applied;
    Sources sources = sources_;
    for (const auto& [fabric, keeper] : keepers_) {
      if (keeper.applied() != nullptr && keeper.applied() != nothing_) {
        applied[fabric] = keeper.applied();
      }
      if (keeper.wanted() != nullptr) NoteSources(fabric, *keeper.wanted(), sources);
    }
    const auto same = [](const auto& one, const auto& other) {
      return one.first == other.first && one.second->text() == other.second->text();
    };
    const bool declares_nothing = settled_ && stray_faults_.empty() && latest_->fabrics.empty();
    const bool changed =
        !std::ranges::equal(applied, applied_, same) || (digest_.empty() && declares_nothing);
    applied_ = std::move(applied);
    const bool moved = sources != sources_;
    sources_ = std::move(sources);
    if (changed) applied_time_ = resources::WallTime();
    if (!applied_time_ || (!changed && !moved && save_failure_.ok())) return;
    const reconciler::Revision whole = reconciler::Join(applied_);
    digest_ = whole.digest();
    save_failure_ = applied_file_.Save(whole, *applied_time_, sources_);
    if (!changed) return;
    spdlog::info("applied the manifests: {} resources, digest {}", whole.declarations().size(),
                 digest_);
  }

  static void NoteSources(const std::string& fabric, const reconciler::Revision& wanted,
                          Sources& sources) {
    const std::string name = resources::ChildName("", resources::Kind::kFabric, fabric);
    sources.erase(name);
    // '0' is the character after '/', so this range holds every name below the fabric.
    sources.erase(sources.lower_bound(name + "/"), sources.lower_bound(name + "0"));
    for (const ctl::Declaration& each : wanted.declarations()) {
      sources[each.name.Full()] = {each.file, each.secret_file};
    }
  }

  Report Summarize() const {
    Report next{.changes = managed_.changes()};
    std::vector<std::string> faults;
    std::vector<std::string> uses;
    const auto note = [&](const absl::Status& fault) {
      if (!fault.ok() && std::ranges::count(faults, TextOf(fault)) == 0) {
        faults.push_back(TextOf(fault));
      }
    };
    std::ranges::for_each(stray_faults_, note);
    for (const auto& [fabric, keeper] : keepers_) {
      const absl::Status fault = keeper.fault();
      note(fault);
      if (!fault.ok()) (*next.state.mutable_fabric_errors())[fabric] = TextOf(fault);
      if (keeper.wanted() != nothing_ || !fault.ok()) next.fabrics.push_back(fabric);
      uses.insert(uses.end(), keeper.uses().begin(), keeper.uses().end());
    }
    note(save_failure_);
    next.failing = !faults.empty();
    next.pending_deletions = uses.size();
    if (applied_time_) {
      next.state.set_applied_digest(digest_);
      *next.state.mutable_applied_time() = *applied_time_;
    }
    if (next.failing) {
      next.state.set_error(Abridge(faults));
    } else if (!uses.empty()) {
      next.state.set_error("waiting to delete what is in use: " + Abridge(uses));
    }
    return next;
  }

  static void LogNews(const Report& before, const Report& now) {
    bool told = false;
    for (const auto& [fabric, error] : now.state.fabric_errors()) {
      const auto earlier = before.state.fabric_errors().find(fabric);
      if (earlier != before.state.fabric_errors().end() && earlier->second == error) continue;
      spdlog::error("cannot apply the manifests of fabric {}: {}", fabric, error);
      told = true;
    }
    const std::string& error = now.state.error();
    if (told || error == before.state.error()) return;
    if (now.failing) {
      spdlog::error("cannot apply the manifests: {}", error);
    } else if (!error.empty()) {
      spdlog::warn("{}", error);
    } else {
      spdlog::info("the resources match the manifests again");
    }
  }

  void Publish() {
    std::map<std::string, std::string> for_programs;
    // Such a file may be any tenant's, so programs are not told even its name.
    if (!stray_faults_.empty()) for_programs[""] = "a file that may declare it cannot be read";
    for (const auto& [fabric, keeper] : keepers_) keeper.AddFaultForPrograms(for_programs);
    managed_.provisioner().SetManifestFaults(std::move(for_programs));

    Report next = Summarize();
    LogNews(report(), next);
    // A fault that concerns no fabric leaves those that were made through the API to serve.
    const bool ready = !next.failing || !managed_.provisioner().ListManaged().empty() ||
                       (next.state.fabric_errors().empty() && !lookup_.ListFabricUsage().empty());
    const std::lock_guard lock(mutex_);
    report_ = std::move(next);
    ready_ = ready;
  }

  const resources::Lookup& lookup_;
  reconciler::ManifestDirectory directory_;
  reconciler::AppliedFile applied_file_;
  reconciler::ManagedResources managed_;

  mutable std::mutex mutex_;  // This guards the members up to the next blank line.
  std::condition_variable_any wakeup_;
  bool woken_ = false;
  Report report_;
  bool ready_ = false;

  reconciler::RegionMaker regions_;
  const RevisionPtr nothing_ =
      std::make_shared<const reconciler::Revision>(std::vector<ctl::Declaration>());
  std::map<std::string, FabricKeeper> keepers_;  // The key is the fabric's id.

  std::shared_ptr<const DirectoryContents> latest_;
  bool settled_ = false;  // The last two readings agreed in everything.
  std::vector<absl::Status> stray_faults_ = {
      absl::AbortedError("the files change faster than they can be read")};

  // These are what the applied file holds, unless saving it failed.
  Revisions applied_;
  std::optional<google::protobuf::Timestamp> applied_time_;
  std::string digest_;
  Sources sources_;
  absl::Status save_failure_;

  std::jthread thread_;
};

Reconciler::Reconciler(const std::filesystem::path& directory,
                       const std::filesystem::path& applied_file, const resources::Lookup& lookup,
                       resources::Provisioner& provisioner, security::AuditLog& audit)
    : impl_(std::make_unique<Impl>(directory, applied_file, lookup, provisioner, audit)) {}

Reconciler::~Reconciler() = default;

void Reconciler::Stop() { impl_->Stop(); }

Reconciler::Report Reconciler::report() const { return impl_->report(); }

absl::Status Reconciler::CheckReady() const { return impl_->CheckReady(); }

}  // namespace weft
