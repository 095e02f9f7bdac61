// The standard methods, which have one shape for every kind of resource.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/manifest/fields.h"
#include "service/manifest/kinds.h"
#include "service/manifest/plan.h"
#include "service/weftctl/gateway.h"

namespace weft::ctl {

struct Deletion {
  bool force = false;
  bool allow_missing = false;
  std::string etag;
  Effect effect = Effect::kReal;
};

absl::StatusOr<MessagePtr> CreateResource(Gateway& gateway, const Name& name,
                                          const Message& resource, Effect effect);
absl::StatusOr<MessagePtr> GetResource(Gateway& gateway, const Name& name);
// Every page of what is in the parent of `pattern`.
absl::StatusOr<std::vector<MessagePtr>> ListResources(Gateway& gateway, const Name& pattern,
                                                      const std::string& selector);
// An empty `etag` overwrites whatever is there.
absl::StatusOr<MessagePtr> UpdateResource(Gateway& gateway, const Name& name,
                                          const Message& resource,
                                          const std::vector<std::string>& paths,
                                          const std::string& etag, Effect effect);
absl::Status DeleteResource(Gateway& gateway, const Name& name, const Deletion& deletion);
std::unique_ptr<Stream> WatchResources(Gateway& gateway, const Name& pattern,
                                       const std::string& selector);

}  // namespace weft::ctl
