// The standard methods, which have one shape for every kind of resource.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/manifest/fields.h"
#include "service/manifest/kinds.h"
#include "service/manifest/plan.h"
#include "service/weftctl/gateway_client.h"

namespace weft::ctl {

struct Deletion {
  bool force = false;
  bool allow_missing = false;
  std::string etag;
  Effect effect = Effect::kReal;
};

absl::StatusOr<MessagePtr> CreateResource(GatewayClient& gateway, const ResourceName& name,
                                          const Message& resource, Effect effect);
absl::StatusOr<MessagePtr> GetResource(GatewayClient& gateway, const ResourceName& name);
// Lists what is in the parent of `pattern`, reading every page.
absl::StatusOr<std::vector<MessagePtr>> ListResources(GatewayClient& gateway,
                                                      const ResourceName& pattern,
                                                      const std::string& selector);
// An empty `etag` overwrites whatever is there.
absl::StatusOr<MessagePtr> UpdateResource(GatewayClient& gateway, const ResourceName& name,
                                          const Message& resource,
                                          const std::vector<std::string>& paths,
                                          const std::string& etag, Effect effect);
absl::Status DeleteResource(GatewayClient& gateway, const ResourceName& name,
                            const Deletion& deletion);
std::unique_ptr<ClientCall> WatchResources(GatewayClient& gateway, const ResourceName& pattern,
                                           const std::string& selector);

}  // namespace weft::ctl
