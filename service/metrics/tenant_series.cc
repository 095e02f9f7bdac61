#include "service/metrics/tenant_series.h"

#include <algorithm>
#include <utility>

#include "dataplane/formats/uplink_layout.h"
#include "service/metrics/latency_series.h"

namespace weft::metrics {
namespace {

constexpr const char* kGatewayEndpoint = "_gateway";
constexpr const char* kOtherDomains = "_other";

struct CountMetrics {
  Metric bytes;
  Metric operations;
  Metric errors;
  Metric backpressure;
  Metric unexpected;
  // rate() misses a series' first value, so a lone error shows only in a series that was at 0.
  bool lists_every_cause = false;
};

// Reference: Endpoints. Every series here has the labels `fabric`, `domain`, `endpoint`,
// `namespace` and `pod`. The last two are empty unless the program came through the device plugin.
//
// - `op` is `send`, `receive`, `read`, `write`, `atomic` or `fetch_atomic`, or one of the last four
//   after `remote_` for what peers did through the endpoint. An atomic's bytes are those at its
//   target. `cause` is the library's error code, such as `peer_gone`.
// - Series for traffic, errors and relaying appear once they have something to count. Gauges are as
//   of the program's last poll.
// - An ephemeral endpoint loses its series when it closes. A provisioned one keeps its counters and
//   its last pod until it is deleted, another pod opens it or the gateway restarts.
// - Transfers count under the endpoint `_gateway`, as `read` in the source's domain and as `write`
//   in the destination's. One that fails has the cause `transfer_failed`.
constexpr CountMetrics kOfEndpoint = {
    {"weft_endpoint_bytes_total", "Payload bytes of the endpoint's successful operations.",
     "op transport"},
    {"weft_endpoint_operations_total", "The endpoint's successful operations.", "op transport"},
    {"weft_endpoint_errors_total", "The endpoint's refused and failed operations.", "cause"},
    {"weft_endpoint_backpressure_total",
     "Times that the endpoint's own queue was full (queue_full), or that a channel waited "
     "for room or credit (peer).",
     "reason"},
    {"weft_endpoint_unexpected_messages_total", "Messages that arrived before their receive."}};
constexpr Metric kQueueDepth = {
    "weft_endpoint_queue_depth",
    "Entries in the endpoint's send, receive, completion or unexpected queue.", "queue"};
constexpr Metric kUnexpectedBytes = {"weft_endpoint_unexpected_bytes",
                                     "Payload held for messages that no receive has matched."};
constexpr Metric kPeers = {"weft_endpoint_peers", "Peers that the endpoint has channels to."};
constexpr Metric kStalledPeers = {"weft_endpoint_stalled_peers",
                                  "Live peers that are holding the endpoint's sends back."};
constexpr Metric kParkedPeers = {"weft_endpoint_parked_peers",
                                 "Quiet local peers whose rings the endpoint does not poll."};
constexpr Metric kRelayedBytes = {
    "weft_endpoint_relayed_bytes_total",
    "Bytes that the gateway itself sent or received for the endpoint, with record headers "
    "and the use of its grants.",
    "direction"};
constexpr Metric kDroppedRecords = {
    "weft_endpoint_dropped_records_total",
    "The endpoint's acknowledgements and probes that found no room. They are repeated, and "
    "messages are never among them."};

// Reference: Domains. Every series here has the labels `fabric` and `domain`. The totals include
// transfers and closed endpoints, so they show a program that came and went between two scrapes.
// They start from zero with each gateway process, and leave out what programs did while it was
// down. Domains beyond a fabric's share of series are summed as `_other`.
constexpr CountMetrics kOfDomain = {
    {"weft_domain_bytes_total", "Payload bytes of the domain's endpoints, open and closed.",
     "op transport"},
    {"weft_domain_operations_total", "Successful operations of the domain's endpoints.",
     "op transport"},
    {"weft_domain_errors_total", "Refused and failed operations of the domain's endpoints.",
     "cause"},
    {"weft_domain_backpressure_total", "Times that the domain's endpoints were pushed back.",
     "reason"},
    {"weft_domain_unexpected_messages_total", "The domain's messages that preceded a receive."},
    /*lists_every_cause=*/true};

// Reference: The gateway.
constexpr Metric kUnlisted = {"weft_unlisted_endpoints",
                              "Endpoints that have no series because there are too many."};
constexpr Metric kUnlistedDomains = {
    "weft_unlisted_domains", "Domains that are summed as _other because there are too many."};

// With honor_labels, an empty label keeps Prometheus from filling in the gateway's own pod.
Labels EndpointLabels(const ShortName& name, const PodName& pod) {
  return {{"fabric", name.fabric},
          {"domain", name.domain},
          {"endpoint", name.id},
          {"namespace", pod.name_space},
          {"pod", pod.name}};
}

Label TransferFailed() { return {"cause", "transfer_failed"}; }

void AddCounts(const CountMetrics& metrics, const Counts& counts, const Labels& labels,
               Exposition& out) {
  for (size_t transport = 0; transport < Counts::kTransports; ++transport) {
    for (size_t op = 0; op < Counts::kOperations; ++op) {
      const uint64_t bytes = counts[Counts::Bytes(transport, op)];
      const uint64_t operations = counts[Counts::Operations(transport, op)];
      if (bytes == 0 && operations == 0) continue;
      const std::initializer_list<Label> kind = {
          {"op", std::string(OperationName(static_cast<Operation>(op)))},
          {"transport", std::string(TransportName(static_cast<Transport>(transport)))}};
      out.Add(metrics.bytes, bytes, labels, kind);
      out.Add(metrics.operations, operations, labels, kind);
    }
  }
  for (size_t code = 1; code < kErrorCodeCount; ++code) {
    if (counts[Counts::Errors(code)] == 0 && !metrics.lists_every_cause) continue;
    out.Add(metrics.errors, counts[Counts::Errors(code)], labels,
            {{"cause", std::string(ErrorCodeName(static_cast<ErrorCode>(code)))}});
  }
  out.Add(metrics.backpressure, counts[Counts::kQueueFull], labels, {{"reason", "queue_full"}});
  out.Add(metrics.backpressure, counts[Counts::kStalledOnPeer], labels, {{"reason", "peer"}});
  out.Add(metrics.unexpected, counts[Counts::kUnexpected], labels);
}

void AddLevels(const EndpointCounters& page, const Labels& labels, Exposition& out) {
  out.Add(kQueueDepth, page.send_queue_depth.Get(), labels, {{"queue", "send"}});
  out.Add(kQueueDepth, page.receive_queue_depth.Get(), labels, {{"queue", "receive"}});
  out.Add(kQueueDepth, page.completion_queue_depth.Get(), labels, {{"queue", "completion"}});
  out.Add(kQueueDepth, page.unexpected_messages.Get(), labels, {{"queue", "unexpected"}});
  out.Add(kUnexpectedBytes, page.unexpected_bytes.Get(), labels);
  out.Add(kPeers, page.peers.Get(), labels);
  out.Add(kParkedPeers, page.parked_peers.Get(), labels);
  out.Add(kStalledPeers, page.stalled_peers.Get(), labels);
}

void AddRelay(const RelayStats& relay, const Labels& labels, Exposition& out) {
  if (relay.bytes_sent == 0 && relay.bytes_received == 0 && relay.records_dropped == 0) return;
  out.Add(kRelayedBytes, relay.bytes_sent, labels, {{"direction", "sent"}});
  out.Add(kRelayedBytes, relay.bytes_received, labels, {{"direction", "received"}});
  out.Add(kDroppedRecords, relay.records_dropped, labels);
}

void AddEndpoints(std::span<const EndpointLedger::Endpoint> endpoints,
                  const std::vector<bool>& listed, const NodeStats& stats, Exposition& out) {
  std::map<EndpointId, const RelayStats*> relays;
  for (const RelayStats& relay : stats.endpoints) relays[relay.endpoint] = &relay;
  for (size_t index = 0; index < endpoints.size(); ++index) {
    if (!listed[index]) continue;
    const EndpointLedger::Endpoint& endpoint = endpoints[index];
    const Labels labels = EndpointLabels(endpoint.name, endpoint.pod);
    AddCounts(kOfEndpoint, endpoint.counts, labels, out);
    if (endpoint.open == nullptr) continue;
    const UplinkLayout uplink(*endpoint.open->uplink);
    AddLevels(uplink.counters(), labels, out);
    AddStallSeries(uplink.header().stall, labels, out);
    if (const auto relay = relays.find(endpoint.open->id); relay != relays.end()) {
      AddRelay(*relay->second, labels, out);
    }
  }
  out.Add(kUnlisted, std::count(listed.begin(), listed.end(), false));
}

std::map<DomainName, Counts> CountTransfers(const NodeStats& stats) {
  std::map<DomainName, Counts> transfers;
  for (const TransferStats& moved : stats.transfers) {
    const auto transport = static_cast<size_t>(moved.transport);
    const auto op = static_cast<size_t>(moved.operation);
    if (transport >= Counts::kTransports || op >= Counts::kOperations) continue;
    Counts& counts = transfers[{moved.fabric, moved.domain}];
    counts.Add(Counts::Bytes(transport, op), moved.bytes);
    counts.Add(Counts::Operations(transport, op), moved.operations);
  }
  return transfers;
}

}  // namespace

std::vector<DomainUsage> TenantSeries::Add(EndpointLedger::Snapshot snapshot,
                                           const std::vector<FabricUsage>& fabrics,
                                           const std::vector<DomainUsage>& domains,
                                           const NodeStats& stats, Exposition& out) {
  std::map<std::string, FabricId> ids;
  for (const FabricUsage& fabric : fabrics) ids[fabric.fabric] = fabric.id;
  std::erase_if(others_, [&](const auto& other) { return !ids.contains(other.first); });

  std::vector<FabricId> claims;
  for (const auto& endpoint : snapshot.endpoints) claims.push_back(ids[endpoint.name.fabric]);
  AddEndpoints(snapshot.endpoints, shared_.Allot(Shared::kEndpointSeries, claims), stats, out);
  claims.clear();
  for (const DomainUsage& domain : domains) claims.push_back(ids[domain.fabric]);
  const std::vector<bool> has_series = shared_.Allot(Shared::kDomainSeries, claims);

  const std::map<DomainName, Counts> transfers = CountTransfers(stats);
  std::map<DomainName, Totals> before = std::exchange(last_totals_, {});
  std::vector<DomainUsage> listed;
  for (size_t index = 0; index < domains.size(); ++index) {
    const DomainUsage& domain = domains[index];
    const DomainName name(domain.fabric, domain.domain);
    Totals& totals = last_totals_[name] = {snapshot.domains[name], domain.failed_transfers};
    const auto moved = transfers.find(name);
    if (moved != transfers.end()) totals.counts.Add(moved->second);
    if (!has_series[index]) {
      Totals& last = before[name];
      Totals& sum = others_[domain.fabric];
      sum.counts.Add(last.counts.RaiseTo(totals.counts));
      sum.failed_transfers +=
          totals.failed_transfers - std::min(totals.failed_transfers, last.failed_transfers);
      continue;
    }
    listed.push_back(domain);
    AddDomain(name, totals, out);
    const Labels of_gateway = EndpointLabels({domain.fabric, domain.domain, kGatewayEndpoint}, {});
    if (moved != transfers.end()) AddCounts(kOfEndpoint, moved->second, of_gateway, out);
    if (domain.failed_transfers > 0) {
      out.Add(kOfEndpoint.errors, domain.failed_transfers, of_gateway, {TransferFailed()});
    }
  }
  for (const auto& [fabric, sum] : others_) AddDomain({fabric, kOtherDomains}, sum, out);
  out.Add(kUnlistedDomains, domains.size() - listed.size());
  return listed;
}

void TenantSeries::AddDomain(const DomainName& name, const Totals& totals, Exposition& out) {
  const Labels labels = {{"fabric", name.first}, {"domain", name.second}};
  AddCounts(kOfDomain, totals.counts, labels, out);
  AddLatencySeries(totals.counts, labels, out);
  out.Add(kOfDomain.errors, totals.failed_transfers, labels, {TransferFailed()});
}

}  // namespace weft::metrics
