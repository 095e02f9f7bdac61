// Turns the gateway's statistics into Prometheus metrics, and serves those and the probes over
// HTTP.
//
// May use: dataplane/base, dataplane/formats, dataplane/gateway, dataplane/gateway/node,
// dataplane/link/rdma, service/attach, service/devices, service/doctor, service/reconciler,
// service/resources/catalog, service/resources/model, service/resources/provisioning,
// service/resources/sharing, service/security, service/text.
#pragma once

#include <prometheus/collectable.h>
#include <prometheus/family.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/clock.h"
#include "service/metrics/endpoint_ledger.h"
#include "service/metrics/tenant_series.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::resources {
class SetAsideRegions;
}  // namespace weft::resources

namespace weft {
class AttachServer;
class Health;
class RoundTrips;
class Node;
class Reconciler;
namespace security {
class Credentials;
}  // namespace security
}  // namespace weft

namespace weft::metrics {

// All of the gateway's metrics, as docs/reference/metrics.md describes them. One Collect runs at a
// time; the other methods are thread-safe.
class Collector : public prometheus::Collectable {
 public:
  // Takes the manager's OnEndpointClosed. The parts must outlive this.
  Collector(std::string version, resources::Lookup& lookup, SharedResources& shared,
            resources::SetAsideRegions& set_aside, Node& node, const Health& health,
            const RoundTrips& round_trips, std::function<uint64_t()> dropped_log_lines);
  ~Collector() override;

  // What these are given must outlive the last Collect.
  void SetCredentials(const security::Credentials* credentials) { credentials_ = credentials; }
  void SetReconciler(const Reconciler* reconciler) { reconciler_ = reconciler; }
  void SetAttachServer(const AttachServer* server) { attach_server_ = server; }

  void OnEndpointResuming(const EndpointInfo& endpoint) { ledger_.OnResuming(endpoint); }
  void OnRpc(std::string_view method, std::string_view code, Duration latency);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  const std::string version_;
  resources::Lookup& lookup_;
  SharedResources& shared_;
  resources::SetAsideRegions& set_aside_;
  Node& node_;
  const Health& health_;
  const RoundTrips& round_trips_;
  const std::function<uint64_t()> dropped_log_lines_;
  std::atomic<const Reconciler*> reconciler_ = nullptr;
  std::atomic<const AttachServer*> attach_server_ = nullptr;
  std::atomic<const security::Credentials*> credentials_ = nullptr;
  mutable EndpointLedger ledger_;
  mutable TenantSeries tenant_series_;
  prometheus::Family<prometheus::Histogram> rpc_durations_;
};

}  // namespace weft::metrics
