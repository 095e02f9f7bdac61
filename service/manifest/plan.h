// Makes a gateway match a manifest: plans every change first, then makes them, and takes them back
// if one fails.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/manifest/manifest.h"

namespace weft::ctl {

enum class Effect : uint8_t { kReal, kValidateOnly };

// A gateway's standard methods, over gRPC or from inside it.
class PlanTarget {
 public:
  virtual ~PlanTarget() = default;

  virtual absl::StatusOr<MessagePtr> Get(const ResourceName& name) = 0;
  virtual absl::StatusOr<MessagePtr> Create(const ResourceName& name, const Message& resource,
                                            Effect effect) = 0;
  // An empty `etag` overwrites whatever is there.
  virtual absl::StatusOr<MessagePtr> Update(const ResourceName& name, const Message& resource,
                                            const std::vector<std::string>& paths,
                                            const std::string& etag, Effect effect) = 0;
  // Deletes without force, and succeeds if the resource is missing.
  virtual absl::Status Delete(const ResourceName& name) = 0;
  // This is asked before each step. An error ends the work, which is then undone.
  virtual absl::Status CheckInterrupt() { return absl::OkStatus(); }
};

struct FieldChange {
  std::string path;
  std::optional<std::string> from;
  std::optional<std::string> to;
};

struct Step {
  const Declaration* wanted = nullptr;
  MessagePtr before;                 // This is null if the resource is to be created.
  std::vector<FieldChange> changes;  // The secret is never among these.
  bool sets_secret = false;

  const ResourceName& name() const { return wanted->name; }
  const std::string& secret_path() const { return name().kind->secret_path; }
  bool creates() const { return !wanted->ephemeral && before == nullptr; }
};

// What becomes of a secret or a token that the manifest does not give.
enum class AbsentSecret : uint8_t { kKept, kCleared };
// What becomes of a declaration whose name belongs to a resource that may not be changed.
enum class TakenName : uint8_t { kRefused, kLeftOut };

// Returns a step for each declaration, which the gateway has checked. It changes nothing.
absl::StatusOr<std::vector<Step>> Plan(PlanTarget& target,
                                       std::span<const Declaration> declarations,
                                       AbsentSecret absent_secret,
                                       TakenName taken_name = TakenName::kRefused);
// Takes the steps, and undoes them if one fails. The error says what could not be undone.
absl::Status Execute(PlanTarget& target, std::span<const Step> steps);

// Returns the labels and the settings that are not zero, by path. The secret is left out.
std::map<std::string, std::string> Flatten(const ResourceKind& kind, const Message& resource);

}  // namespace weft::ctl
