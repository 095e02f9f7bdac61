#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {

class Catalog;
class Editor;
class Management;
class ServedResources;

// Says what the gateway holds, to those who change nothing. Thread-safe.
class Lookup {
 public:
  Lookup(std::string gateway_id, Editor& editor, const Catalog& catalog,
         const Management& management, const ServedResources& served)
      : gateway_id_(std::move(gateway_id)),
        editor_(editor),
        catalog_(catalog),
        management_(management),
        served_(served) {}

  const std::string& gateway_id() const { return gateway_id_; }
  const IpPort& advertised_address() const;

  absl::StatusOr<FabricInfo> FindFabric(std::string_view name) const;  // The name is "F".
  absl::StatusOr<FabricInfo> FindFabric(FabricId id) const;
  // Finds open and reserved endpoints.
  absl::StatusOr<EndpointInfo> ResolveEndpoint(const ShortName& name) const;
  // PERMISSION_DENIED if the region has left the manifests. With fewer ids, `name` is that of a
  // domain or a fabric.
  absl::Status CheckOpenToPeers(const ShortName& name) const;

  // The lists are in order of name. This one leaves out endpoints that are only reserved.
  std::vector<EndpointInfo> ListOpenEndpoints() const;
  std::vector<ShortName> ListProvisionedEndpoints() const;
  std::vector<FabricUsage> ListFabricUsage() const;
  std::vector<DomainUsage> ListDomainUsage() const;

  // Replaces the handler that runs in the step that takes an endpoint out of ListOpenEndpoints. It
  // runs under the editor's lock, so it must be quick, and must not wait for anything here.
  void OnEndpointClosed(std::function<void(const EndpointInfo&)> handler);

 private:
  const std::string gateway_id_;
  Editor& editor_;
  const Catalog& catalog_;
  const Management& management_;
  const ServedResources& served_;
};

}  // namespace weft::resources
