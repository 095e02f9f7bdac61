#include "service/manifest/plan.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/check.h"
#include "service/text/annotate.h"

namespace weft::ctl {
namespace {

using text::Annotate;

std::vector<std::string> PathsOf(const Step& step) {
  std::vector<std::string> paths(step.changes.size());
  std::ranges::transform(step.changes, paths.begin(), &FieldChange::path);
  return paths;
}

std::vector<FieldChange> Difference(const ResourceKind& kind, const Message* before,
                                    const Message& after) {
  std::map<std::string, FieldChange> by_path;
  if (before != nullptr) {
    for (const auto& [path, value] : Flatten(kind, *before)) by_path[path].from = value;
  }
  for (const auto& [path, value] : Flatten(kind, after)) by_path[path].to = value;
  std::vector<FieldChange> changes;
  for (const auto& [path, change] : by_path) {
    if (change.from != change.to) changes.push_back({path, change.from, change.to});
  }
  return changes;
}

bool HasSecret(const Declaration& wanted) {
  const std::string& path = wanted.name.kind->secret_path;
  return !path.empty() && !GetString(*wanted.resource, path).empty();
}

class Planner {
 public:
  Planner(PlanTarget& target, AbsentSecret absent_secret)
      : target_(target), absent_secret_(absent_secret) {}

  absl::Status Plan(Step& step) {
    if (step.wanted->ephemeral) return absl::OkStatus();
    absl::StatusOr<MessagePtr> found = target_.Get(step.name());
    if (absl::IsNotFound(found.status())) return PlanCreation(step);
    WEFT_ASSIGN_OR_RETURN(step.before, std::move(found));
    return PlanUpdate(step);
  }

 private:
  absl::Status PlanCreation(Step& step) {
    const ResourceName& name = step.name();
    absl::Status status =
        target_.Create(name, *step.wanted->resource, Effect::kValidateOnly).status();
    const bool parent_is_new = name.kind->depth > 1 && created_.contains(name.Parent().Full());
    const bool may_pass_later = (absl::IsNotFound(status) && parent_is_new) ||
                                (absl::IsResourceExhausted(status) && changes_quota_);
    if (!status.ok() && !may_pass_later) return status;
    created_.insert(name.Full());
    step.changes = Difference(*name.kind, nullptr, *step.wanted->resource);
    step.sets_secret = HasSecret(*step.wanted);
    return absl::OkStatus();
  }

  absl::Status PlanUpdate(Step& step) {
    const ResourceKind& kind = *step.name().kind;
    const Message& wanted = *step.wanted->resource;
    const Tree has = ToTree(*step.before, Style::kExact);
    const Tree wants = ToTree(wanted, Style::kExact);
    if (TextAt(has, "ephemeral") == "true") {
      return absl::AlreadyExistsError("a running program made one of this name: choose another");
    }
    std::vector<std::string> paths = {"labels"};
    for (const Setting& setting : kind.settings) {
      if (!setting.immutable) {
        if (setting.path != kind.secret_path) paths.push_back(setting.path);
      } else if (TextAt(has, setting.path) != TextAt(wants, setting.path)) {
        return absl::FailedPreconditionError(
            absl::StrCat(setting.path, " is immutable, and is ", TextAt(has, setting.path),
                         " where the manifest has ", TextAt(wants, setting.path),
                         ": change the manifest, or first ",
                         TextAt(has, "managed_by").empty()
                             ? "run `weftctl delete " + step.name().Described() + "`"
                             : "leave it out until it is deleted"));
      }
    }

    // Only the gateway knows its defaults, and whether a secret is the one that it has.
    WEFT_ASSIGN_OR_RETURN(MessagePtr after,
                          target_.Update(step.name(), wanted, paths, "", Effect::kValidateOnly));
    step.changes = Difference(kind, step.before.get(), *after);
    for (const FieldChange& change : step.changes)
      changes_quota_ |= change.path.starts_with("quota.");
    if (HasSecret(*step.wanted) ||
        (absent_secret_ == AbsentSecret::kCleared && !kind.secret_path.empty())) {
      WEFT_ASSIGN_OR_RETURN(after, target_.Update(step.name(), wanted, {kind.secret_path}, "",
                                                  Effect::kValidateOnly));
      step.sets_secret = GetString(*after, "etag") != GetString(*step.before, "etag");
    }
    return absl::OkStatus();
  }

  PlanTarget& target_;
  AbsentSecret absent_secret_;
  std::set<std::string> created_;
  bool changes_quota_ = false;
};

class StepRunner {
 public:
  explicit StepRunner(PlanTarget& target) : target_(target) {}

  absl::Status Run(std::span<const Step> steps) {
    const absl::Status status = MakeChanges(steps);
    if (status.ok()) return absl::OkStatus();
    const size_t made = done_.size();
    Undo();
    if (!left_.empty()) return Annotate("", status, ". Not undone: " + absl::StrJoin(left_, "; "));
    return Annotate("", status,
                    made == 0 ? ". Nothing was changed" : ". Earlier changes were undone");
  }

 private:
  static bool IsSilence(const absl::Status& status) {
    return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
  }

  absl::Status Check(const Step& step, const absl::Status& status) {
    if (status.ok()) return status;
    if (IsSilence(status)) left_.push_back(step.name().Described() + " (outcome unknown)");
    return Annotate(step.wanted->Context(), status);
  }

  absl::Status MakeChanges(std::span<const Step> steps) {
    for (const Step& step : steps) {
      if (!step.creates() && step.changes.empty()) continue;
      WEFT_RETURN_IF_ERROR(target_.CheckInterrupt());
      const Message& wanted = *step.wanted->resource;
      const absl::StatusOr<MessagePtr> result =
          step.creates() ? target_.Create(step.name(), wanted, Effect::kReal)
                         : target_.Update(step.name(), wanted, PathsOf(step),
                                          GetString(*step.before, "etag"), Effect::kReal);
      WEFT_RETURN_IF_ERROR(Check(step, result.status()));
      done_.push_back(&step);
    }
    // Secrets go last, since the old one cannot be read and so cannot be put back.
    for (const Step& step : steps) {
      if (step.creates() || !step.sets_secret) continue;
      const absl::StatusOr<MessagePtr> result = target_.Update(
          step.name(), *step.wanted->resource, {step.secret_path()}, "", Effect::kReal);
      WEFT_RETURN_IF_ERROR(Check(step, result.status()));
      left_.push_back("the " + step.secret_path() + " of " + step.name().Described());
    }
    return absl::OkStatus();
  }

  void Undo() {
    absl::Status status;
    for (; !done_.empty(); done_.pop_back()) {
      const Step& step = *done_.back();
      // Waiting out the timeout for each further step would take too long.
      if (IsSilence(status)) {
        left_.push_back(absl::StrCat(done_.size(), " earlier changes"));
        return;
      }
      // Nothing is deleted by force, since what somebody else has put there meanwhile is not ours.
      status = step.creates()
                   ? target_.Delete(step.name())
                   : target_.Update(step.name(), *step.before, PathsOf(step), "", Effect::kReal)
                         .status();
      if (!status.ok()) {
        left_.push_back(absl::StrCat(step.name().Described(), " (", status.message(), ")"));
      }
    }
  }

  PlanTarget& target_;
  std::vector<const Step*> done_;
  std::vector<std::string> left_;  // These resources may stay changed after a failure.
};

}  // namespace

std::map<std::string, std::string> Flatten(const ResourceKind& kind, const Message& resource) {
  const Tree tree = ToTree(resource, Style::kExact);
  std::map<std::string, std::string> values;
  for (const Setting& setting : kind.settings) {
    const std::string value = TextAt(tree, setting.path);
    // Stored digests cover these values, so a setting that is newer than they are must add nothing
    // while it is unset.
    const bool is_zero = value.empty() || (value == "0" && setting.path != "user_ids") ||
                         (value == "false" && setting.path == "closed");
    if (setting.path != kind.secret_path && !is_zero) values[setting.path] = value;
  }
  for (const Tree& label : tree.Find("labels")->children)
    values["labels." + label.key] = label.text;
  return values;
}

absl::StatusOr<std::vector<Step>> Plan(PlanTarget& target,
                                       std::span<const Declaration> declarations,
                                       AbsentSecret absent_secret, TakenName taken_name) {
  std::vector<Step> steps;
  Planner planner(target, absent_secret);
  for (const Declaration& declaration : declarations) {
    Step& step = steps.emplace_back(Step{&declaration});
    const absl::Status status = planner.Plan(step);
    if (absl::IsAlreadyExists(status) && taken_name == TakenName::kLeftOut) {
      steps.pop_back();
    } else if (!status.ok()) {
      return Annotate(step.wanted->Context(), status, ". Nothing was changed");
    }
  }
  return steps;
}

absl::Status Execute(PlanTarget& target, std::span<const Step> steps) {
  return StepRunner(target).Run(steps);
}

}  // namespace weft::ctl
