// apply: follows a manifest over gRPC, and reports each step.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/manifest/plan.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"
#include "service/weftctl/inputs.h"
#include "service/weftctl/resource_client.h"

namespace weft::ctl {
namespace {

class RemoteTarget : public PlanTarget {
 public:
  explicit RemoteTarget(GatewayClient& gateway) : gateway_(gateway) {}

  absl::StatusOr<MessagePtr> Get(const ResourceName& name) override {
    return GetResource(gateway_, name);
  }
  absl::StatusOr<MessagePtr> Create(const ResourceName& name, const Message& resource,
                                    Effect effect) override {
    return CreateResource(gateway_, name, resource, effect);
  }
  absl::StatusOr<MessagePtr> Update(const ResourceName& name, const Message& resource,
                                    const std::vector<std::string>& paths, const std::string& etag,
                                    Effect effect) override {
    return UpdateResource(gateway_, name, resource, paths, etag, effect);
  }
  absl::Status Delete(const ResourceName& name) override {
    return DeleteResource(gateway_, name, {.allow_missing = true});
  }
  absl::Status CheckInterrupt() override { return ctl::CheckInterrupt(); }

 private:
  GatewayClient& gateway_;
};

const char* ResultOf(const Step& step) {
  if (step.wanted->ephemeral) return "skipped";
  if (step.creates()) return "created";
  return step.changes.empty() && !step.sets_secret ? "unchanged" : "updated";
}

std::vector<FieldChange> ShownChanges(const Step& step) {
  std::vector<FieldChange> changes = step.changes;
  if (step.sets_secret) changes.push_back({step.secret_path(), std::nullopt, "(hidden)"});
  return changes;
}

Tree StepTree(const Step& step) {
  Tree changes = ListOf({});
  changes.key = "changes";
  for (const FieldChange& change : ShownChanges(step)) {
    Tree& entry = changes.children.emplace_back(MapOf({StringEntry("field", change.path)}));
    if (change.from) entry.children.push_back(StringEntry("from", *change.from));
    if (change.to) entry.children.push_back(StringEntry("to", *change.to));
  }
  return MapOf({StringEntry("kind", step.name().kind->type),
                StringEntry("name", step.name().Full()), StringEntry("result", ResultOf(step)),
                changes});
}

std::string StepText(const Step& step, const Options& options) {
  if (options.format == Format::kName) return step.name().Short() + "\n";
  std::string out = absl::StrCat(step.name().Described(), " ", ResultOf(step),
                                 options.dry_run ? " (dry run)\n" : "\n");
  if (step.creates() && !options.dry_run) return out;
  for (const FieldChange& change : ShownChanges(step)) {
    if (change.from) out += text::Printable("  - " + change.path + ": " + *change.from) + "\n";
    if (change.to) out += text::Printable("  + " + change.path + ": " + *change.to) + "\n";
  }
  return out;
}

}  // namespace

absl::Status Apply(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const auto declarations, options.inputs->Manifest(options.file));
  RemoteTarget target(gateway);
  WEFT_ASSIGN_OR_RETURN(const auto steps, Plan(target, declarations, AbsentSecret::kKept));
  if (!options.dry_run) {
    CatchInterrupts();
    WEFT_RETURN_IF_ERROR(Execute(target, steps));
  }

  // Printed only now, so that a closed pipe cannot stop the work half way.
  if (options.wants_data()) {
    std::vector<Tree> trees(steps.size());
    std::ranges::transform(steps, trees.begin(), StepTree);
    return options.output->Document(ListOf(std::move(trees)));
  }
  std::string out;
  for (const Step& step : steps) out += StepText(step, options);
  return options.output->Text(out);
}

}  // namespace weft::ctl
