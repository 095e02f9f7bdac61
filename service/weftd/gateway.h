// The gateway's program. It reads the settings, then builds, starts and stops all the other parts.
//
// May use: dataplane/base, dataplane/formats, dataplane/gateway, dataplane/gateway/node,
// service/attach, service/bench, service/devices, service/doctor, service/kubelet, service/metrics,
// service/peering, service/reconciler, service/resources, service/resources/catalog,
// service/resources/model, service/resources/provisioning, service/rpc, service/security,
// service/text, service/transfers.
#pragma once

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "dataplane/gateway/node.h"
#include "service/attach/attach_server.h"
#include "service/bench/benchmarks.h"
#include "service/doctor/health.h"
#include "service/doctor/round_trips.h"
#include "service/metrics/collector.h"
#include "service/metrics/http_server.h"
#include "service/peering/peering.h"
#include "service/peering/region_work.h"
#include "service/reconciler/reconciler.h"
#include "service/resources/resource_manager.h"
#include "service/rpc/rpc_server.h"
#include "service/security/audit_log.h"
#include "service/weftd/directories.h"
#include "service/weftd/settings.h"

namespace weft::weftd {

// The gateway's parts, started and stopped in order.
class Gateway {
 public:
  // A failure leaves no new file behind.
  static absl::StatusOr<std::unique_ptr<Gateway>> Start(Settings settings);
  // Tells clients and peers that this is a restart, and keeps the clients' places.
  ~Gateway();

 private:
  explicit Gateway(Settings settings) : settings_(std::move(settings)) {}

  absl::Status Claim();
  absl::Status CheckListeners();
  absl::Status StartSecurity();
  absl::Status StartProbes();
  absl::Status StartDataplane();
  void StartReconciler();
  absl::Status StartServices();
  void StartHealthChecks();
  void LogReady() const;

  Settings settings_;
  Directories directories_;
  std::unique_ptr<security::Credentials> credentials_;  // This is null without TLS.
  std::unique_ptr<security::AuditLog> audit_;
  Health health_;
  std::unique_ptr<metrics::Pages> pages_;
  std::unique_ptr<metrics::HttpServer> http_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<resources::ResourceManager> resources_;
  std::unique_ptr<Reconciler> reconciler_;  // This is null without --manifest-dir.
  std::unique_ptr<RoundTrips> round_trips_;
  std::unique_ptr<metrics::Collector> collector_;
  std::unique_ptr<RegionWork> region_work_;
  std::unique_ptr<Peering> peering_;
  std::unique_ptr<Benchmarks> benchmarks_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<AttachServer> attach_;
  std::jthread expiry_;
};

}  // namespace weft::weftd
