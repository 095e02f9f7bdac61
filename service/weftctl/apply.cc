// apply: plans every change first, then makes them, and takes them back if one fails.
#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/check.h"
#include "service/manifest/manifest.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"
#include "service/weftctl/resource_client.h"

namespace weft::ctl {
namespace {

struct Change {
  std::string path;
  std::optional<std::string> from;
  std::optional<std::string> to;
};

struct Step {
  const Declaration* wanted = nullptr;
  MessagePtr before;            // Null if it is to be created.
  std::vector<Change> changes;  // Without the secret.
  bool sets_secret = false;

  const Name& name() const { return wanted->name; }
  const std::string& secret_path() const { return name().kind->secret_path; }
  bool creates() const { return !wanted->ephemeral && before == nullptr; }
  std::string Context() const { return wanted->place + ": " + name().Described() + ": "; }

  std::vector<std::string> Paths() const {
    std::vector<std::string> paths(changes.size());
    std::ranges::transform(changes, paths.begin(), &Change::path);
    return paths;
  }

  const char* Result() const {
    if (wanted->ephemeral) return "skipped";
    if (creates()) return "created";
    return changes.empty() && !sets_secret ? "unchanged" : "updated";
  }
};

// The labels and the settings that are not zero, by path.
std::map<std::string, std::string> Flatten(const Kind& kind, const Message& resource) {
  const Tree tree = ToTree(resource, Style::kExact);
  std::map<std::string, std::string> values;
  for (const Setting& setting : kind.settings) {
    const std::string value = TextAt(tree, setting.path);
    const bool is_zero = value.empty() || (value == "0" && setting.path != "user_ids");
    if (setting.path != kind.secret_path && !is_zero) values[setting.path] = value;
  }
  for (const Tree& label : tree.Find("labels")->children)
    values["labels." + label.key] = label.text;
  return values;
}

std::vector<Change> Difference(const Kind& kind, const Message* before, const Message& after) {
  std::map<std::string, Change> by_path;
  if (before != nullptr) {
    for (const auto& [path, value] : Flatten(kind, *before)) by_path[path].from = value;
  }
  for (const auto& [path, value] : Flatten(kind, after)) by_path[path].to = value;
  std::vector<Change> changes;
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
  explicit Planner(Gateway& gateway) : gateway_(gateway) {}

  absl::Status Plan(Step& step) {
    if (step.wanted->ephemeral) return absl::OkStatus();
    absl::StatusOr<MessagePtr> found = GetResource(gateway_, step.name());
    if (absl::IsNotFound(found.status())) return PlanCreation(step);
    WEFT_ASSIGN_OR_RETURN(step.before, std::move(found));
    return PlanUpdate(step);
  }

 private:
  absl::Status PlanCreation(Step& step) {
    const Name& name = step.name();
    absl::Status status =
        CreateResource(gateway_, name, *step.wanted->resource, Effect::kValidateOnly).status();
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
    const Kind& kind = *step.name().kind;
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
        return absl::FailedPreconditionError(absl::StrCat(
            setting.path, " is immutable, and is ", TextAt(has, setting.path),
            " where the manifest has ", TextAt(wants, setting.path),
            ": change the manifest, or first run `weftctl delete ", step.name().Described(), "`"));
      }
    }

    // Only the gateway knows its defaults, and whether a secret is the one that it has.
    WEFT_ASSIGN_OR_RETURN(MessagePtr after, UpdateResource(gateway_, step.name(), wanted, paths, "",
                                                           Effect::kValidateOnly));
    step.changes = Difference(kind, step.before.get(), *after);
    for (const Change& change : step.changes) changes_quota_ |= change.path.starts_with("quota.");
    if (HasSecret(*step.wanted)) {
      WEFT_ASSIGN_OR_RETURN(after, UpdateResource(gateway_, step.name(), wanted, {kind.secret_path},
                                                  "", Effect::kValidateOnly));
      step.sets_secret = GetString(*after, "etag") != GetString(*step.before, "etag");
    }
    return absl::OkStatus();
  }

  Gateway& gateway_;
  std::set<std::string> created_;
  bool changes_quota_ = false;
};

class Executor {
 public:
  explicit Executor(Gateway& gateway) : gateway_(gateway) {}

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
    return Annotate(step.Context(), status);
  }

  absl::Status MakeChanges(std::span<const Step> steps) {
    for (const Step& step : steps) {
      if (!step.creates() && step.changes.empty()) continue;
      WEFT_RETURN_IF_ERROR(CheckInterrupt());
      const Message& wanted = *step.wanted->resource;
      const absl::StatusOr<MessagePtr> result =
          step.creates() ? CreateResource(gateway_, step.name(), wanted, Effect::kReal)
                         : UpdateResource(gateway_, step.name(), wanted, step.Paths(),
                                          GetString(*step.before, "etag"), Effect::kReal);
      WEFT_RETURN_IF_ERROR(Check(step, result.status()));
      done_.push_back(&step);
    }
    // Secrets go last, since the old one cannot be read and so cannot be put back.
    for (const Step& step : steps) {
      if (step.creates() || !step.sets_secret) continue;
      const absl::StatusOr<MessagePtr> result = UpdateResource(
          gateway_, step.name(), *step.wanted->resource, {step.secret_path()}, "", Effect::kReal);
      WEFT_RETURN_IF_ERROR(Check(step, result.status()));
      left_.push_back("the " + step.secret_path() + " of " + step.name().Described());
    }
    return absl::OkStatus();
  }

  void Undo() {
    absl::Status status;
    for (; !done_.empty(); done_.pop_back()) {
      const Step& step = *done_.back();
      if (IsSilence(status)) {  // Waiting out the timeout for each would take too long.
        left_.push_back(absl::StrCat(done_.size(), " earlier changes"));
        return;
      }
      // Not by force: whatever somebody else has put there since is not ours to delete.
      status = step.creates() ? DeleteResource(gateway_, step.name(), {.allow_missing = true})
                              : UpdateResource(gateway_, step.name(), *step.before, step.Paths(),
                                               "", Effect::kReal)
                                    .status();
      if (!status.ok()) {
        left_.push_back(absl::StrCat(step.name().Described(), " (", status.message(), ")"));
      }
    }
  }

  Gateway& gateway_;
  std::vector<const Step*> done_;
  std::vector<std::string> left_;  // What may stay changed after a failure.
};

std::vector<Change> ShownChanges(const Step& step) {
  std::vector<Change> changes = step.changes;
  if (step.sets_secret) changes.push_back({step.secret_path(), std::nullopt, "(hidden)"});
  return changes;
}

Tree StepTree(const Step& step) {
  Tree changes = ListOf({});
  changes.key = "changes";
  for (const Change& change : ShownChanges(step)) {
    Tree& entry = changes.children.emplace_back(MapOf({StringEntry("field", change.path)}));
    if (change.from) entry.children.push_back(StringEntry("from", *change.from));
    if (change.to) entry.children.push_back(StringEntry("to", *change.to));
  }
  return MapOf({StringEntry("kind", step.name().kind->type),
                StringEntry("name", step.name().Full()), StringEntry("result", step.Result()),
                changes});
}

std::string StepText(const Step& step, const Options& options) {
  if (options.format == Format::kName) return step.name().Short() + "\n";
  std::string out = absl::StrCat(step.name().Described(), " ", step.Result(),
                                 options.dry_run ? " (dry run)\n" : "\n");
  if (step.creates() && !options.dry_run) return out;
  for (const Change& change : ShownChanges(step)) {
    if (change.from) out += text::Printable("  - " + change.path + ": " + *change.from) + "\n";
    if (change.to) out += text::Printable("  + " + change.path + ": " + *change.to) + "\n";
  }
  return out;
}

}  // namespace

absl::Status Apply(Gateway& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const auto documents, text::LoadYamlFile(options.file));
  WEFT_ASSIGN_OR_RETURN(const auto declarations, ReadManifest(documents, options.file));

  std::vector<Step> steps;
  Planner planner(gateway);
  for (const Declaration& declaration : declarations) {
    Step& step = steps.emplace_back(Step{&declaration});
    const absl::Status status = planner.Plan(step);
    if (!status.ok()) return Annotate(step.Context(), status, ". Nothing was changed");
  }
  if (!options.dry_run) {
    CatchInterrupts();
    WEFT_RETURN_IF_ERROR(Executor(gateway).Run(steps));
  }

  // Printed only now, so that a closed pipe cannot stop the work half way.
  if (options.wants_data()) {
    std::vector<Tree> trees(steps.size());
    std::ranges::transform(steps, trees.begin(), StepTree);
    return Print(FormatDocument(ListOf(std::move(trees)), options.format));
  }
  std::string out;
  for (const Step& step : steps) out += StepText(step, options);
  return Print(out);
}

}  // namespace weft::ctl
