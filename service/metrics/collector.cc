#include "service/metrics/collector.h"

#include "dataplane/gateway/node.h"
#include "service/attach/attach_server.h"
#include "service/doctor/health.h"
#include "service/metrics/dataplane_series.h"
#include "service/metrics/desired_state_series.h"
#include "service/metrics/device_series.h"
#include "service/metrics/exposition.h"
#include "service/metrics/round_trip_series.h"
#include "service/metrics/share_series.h"
#include "service/metrics/shared_resource_series.h"
#include "service/metrics/storage_series.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/security/credentials.h"

namespace weft::metrics {
namespace {

// Reference: With TLS.
constexpr Metric kCertificateExpiry = {
    "weft_certificate_expiry_timestamp_seconds",
    "When the gateway certificate in use expires, or the first ca that vouches for it, in "
    "Unix time.",
    "certificate"};
constexpr Metric kReloadFailing = {
    "weft_credentials_reload_failing",
    "1 while changed tls or access files are unusable, and the former are kept.", "files"};

// Reference: The gateway.
constexpr Metric kBuildInfo = {"weft_build_info", "Always 1. Its labels describe the build.",
                               "version compiler"};
constexpr Metric kAttachments = {
    "weft_attachments", "Programs that are attached, or whose place is reserved after a restart.",
    "state"};
constexpr Metric kBudget = {"weft_region_budget_bytes",
                            "The most memory that provisioned regions may take."};
constexpr Metric kBudgetUsed = {"weft_region_budget_used_bytes",
                                "The memory that provisioned regions take."};
constexpr Metric kRpcDuration = {"weft_rpc_duration_seconds",
                                 "How long gRPC calls took. A stream counts when it ends.",
                                 "method code"};
constexpr Metric kCheckFailing = {
    "weft_health_check_failing", "1 while this check keeps the gateway from being ready.", "check"};
constexpr Metric kLogDropped = {"weft_log_dropped_lines_total",
                                "Lines that were dropped because the log was not read in time."};

void AddCredentialSeries(const security::CredentialState& state, Exposition& out) {
  out.Add(kCertificateExpiry, state.identity->expiry.time_since_epoch().count(),
          {{"certificate", "gateway"}});
  out.Add(kCertificateExpiry, state.identity->ca_expiry.time_since_epoch().count(),
          {{"certificate", "ca"}});
  out.Add(kReloadFailing, state.tls_problem.empty() ? 0 : 1, {{"files", "tls"}});
  out.Add(kReloadFailing, state.access_problem.empty() ? 0 : 1, {{"files", "access"}});
}

}  // namespace

Collector::Collector(std::string version, resources::Lookup& lookup, SharedResources& shared,
                     resources::SetAsideRegions& set_aside, Node& node, const Health& health,
                     const RoundTrips& round_trips, std::function<uint64_t()> dropped_log_lines)
    : version_(std::move(version)),
      lookup_(lookup),
      shared_(shared),
      set_aside_(set_aside),
      node_(node),
      health_(health),
      round_trips_(round_trips),
      dropped_log_lines_(std::move(dropped_log_lines)),
      tenant_series_(shared),
      rpc_durations_(kRpcDuration.name, kRpcDuration.help, {}) {
  lookup_.OnEndpointClosed([this](const EndpointInfo& endpoint) { ledger_.OnClosed(endpoint); });
}

Collector::~Collector() { lookup_.OnEndpointClosed(nullptr); }

void Collector::OnRpc(std::string_view method, std::string_view code, Duration latency) {
  // The caller reports only registered methods, so callers on the network cannot add series.
  static const prometheus::Histogram::BucketBoundaries kBuckets = {
      0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10};
  rpc_durations_.Add({{"method", std::string(method)}, {"code", std::string(code)}}, kBuckets)
      .Observe(std::chrono::duration<double>(latency).count());
}

std::vector<prometheus::MetricFamily> Collector::Collect() const {
  const NodeStats stats = node_.GetStats();
  ledger_.BeginScrape();
  const std::vector<EndpointInfo> open = lookup_.ListOpenEndpoints();
  const std::vector<ShortName> provisioned = lookup_.ListProvisionedEndpoints();
  const std::vector<DomainUsage> domains = lookup_.ListDomainUsage();
  const std::vector<FabricUsage> fabrics = lookup_.ListFabricUsage();

  Exposition out;
  const std::vector<DomainUsage> listed = tenant_series_.Add(
      ledger_.FinishScrape(open, provisioned, domains), fabrics, domains, stats, out);
  AddShareSeries(fabrics, listed, stats, out);
  AddRoundTripSeries(fabrics, listed, round_trips_, out);
  AddSharedResourceSeries(shared_, out);
  AddDataplaneSeries(stats, out);
  AddRailSeries(node_.rdma_devices().devices, out);
  AddDeviceSeries(node_.rdma_devices(), out);
  const SharedUsage budget = shared_.Describe(Shared::kRegionBudget);
  out.Add(kBudget, budget.capacity);
  out.Add(kBudgetUsed, budget.used);
  AddStorageSeries(set_aside_, out);
  if (const AttachServer* server = attach_server_; server != nullptr) {
    const AttachmentCounts counts = server->counts();
    out.Add(kAttachments, counts.attached, {{"state", "attached"}});
    out.Add(kAttachments, counts.reserved, {{"state", "reserved"}});
  }
  if (const security::Credentials* credentials = credentials_; credentials != nullptr) {
    AddCredentialSeries(credentials->state(), out);
  }
  if (const Reconciler* reconciler = reconciler_; reconciler != nullptr) {
    AddDesiredStateSeries(*reconciler, out);
  }
  for (const Health::Verdict& verdict : health_.verdicts()) {
    out.Add(kCheckFailing, verdict.problem.empty() ? 0 : 1, {{"check", verdict.check}});
  }
  out.Add(kLogDropped, dropped_log_lines_());
  out.Add(kBuildInfo, 1, {{"version", version_}, {"compiler", __VERSION__}});

  std::vector<prometheus::MetricFamily> families = std::move(out).Finish();
  for (prometheus::MetricFamily& family : rpc_durations_.Collect()) {
    families.push_back(std::move(family));
  }
  return families;
}

}  // namespace weft::metrics
