#include "service/rpc/node_report.h"

#include <algorithm>
#include <map>

#include "dataplane/base/check.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/gateway/node.h"
#include "service/doctor/health.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/names.h"
#include "service/resources/sharing/shared_resources.h"
#include "service/rpc/devices.h"
#include "service/text/quote.h"

namespace weft::rpc {
namespace {

using resources::Kind;

template <typename Message>
void SetPackets(const TrafficStats& traffic, Message& message) {
  message.set_sent_packets(traffic.packets_sent);
  message.set_received_packets(traffic.packets_received);
}

void AddTraffic(Operation operation, Transport transport, uint64_t operations, uint64_t bytes,
                v1::EndpointStats& stats) {
  if (operations == 0 && bytes == 0) return;
  v1::EndpointStats::Traffic& traffic = *stats.add_traffic();
  traffic.set_operation(std::string(OperationName(operation)));
  traffic.set_transport(std::string(TransportName(transport)));
  traffic.set_operations(operations);
  traffic.set_bytes(bytes);
}

void ReadCounters(const EndpointCounters& counters, v1::EndpointStats& stats) {
  for (size_t transport = 0; transport < EndpointCounters::kTransportSlots; ++transport) {
    for (size_t slot = 0; slot < EndpointCounters::kOperationSlots; ++slot) {
      const auto operation = static_cast<Operation>(slot);
      if (OperationName(operation) == OperationName(Operation::kNone)) continue;
      const EndpointCounters::Traffic& traffic = counters.traffic[transport][slot];
      AddTraffic(operation, static_cast<Transport>(transport), traffic.operations.Get(),
                 traffic.bytes.Get(), stats);
    }
  }
  for (size_t code = 1; code < kErrorCodeCount; ++code) {
    if (const uint64_t count = counters.errors[code].Get(); count > 0) {
      (*stats.mutable_errors())[std::string(ErrorCodeName(static_cast<ErrorCode>(code)))] = count;
    }
  }
  stats.set_backpressure_events(counters.refused_queue_full.Get() + counters.stalled_on_peer.Get());
  stats.set_send_queue_depth(counters.send_queue_depth.Get());
  stats.set_receive_queue_depth(counters.receive_queue_depth.Get());
  stats.set_completion_queue_depth(counters.completion_queue_depth.Get());
  stats.set_unexpected_messages(counters.unexpected_messages.Get());
  stats.set_unexpected_bytes(counters.unexpected_bytes.Get());
  stats.set_peers(counters.peers.Get());
}

security::Fingerprints::ByFabric SecretsOf(const resources::Lookup& lookup) {
  security::Fingerprints::ByFabric secrets;
  for (const FabricUsage& each : lookup.ListFabricUsage()) {
    const absl::StatusOr<FabricInfo> fabric = lookup.FindFabric(each.id);
    if (fabric.ok() && !fabric->secret.empty()) secrets[fabric->name] = fabric->secret;
  }
  return secrets;
}

void AddSharedResource(const SharedUsage& usage, v1::Node& node) {
  v1::SharedResource& shared = *node.add_shared_resources();
  shared.set_name(usage.name);
  shared.set_capacity(usage.capacity);
  shared.set_used(usage.used);
  for (const auto& [fabric, part] : usage.fabrics) {
    if (part.used != 0) (*shared.mutable_used_by_fabric())[fabric] = part.used;
  }
}

// The dataplane has no entry for a gateway that was refused before any dialling.
void AddOtherRelease(const OtherReleases::Gateway& gateway, v1::Node& node) {
  const std::string fabric = ChildName("", Kind::kFabric, gateway.fabric);
  const auto is_it = [&](const v1::Peer& peer) {
    return peer.fabric() == fabric && peer.address() == gateway.address;
  };
  const auto listed = std::ranges::find_if(*node.mutable_peers(), is_it);
  v1::Peer& peer = listed != node.mutable_peers()->end() ? *listed : *node.add_peers();
  peer.set_fabric(fabric);
  peer.set_address(text::Printable(gateway.address));
  peer.set_state(std::string(PeerStateName(PeerStats::State::kDown)));
  peer.set_problem(gateway.problem);
}

}  // namespace

NodeReport::NodeReport(const resources::Lookup& lookup, SharedResources& shared, Node& node,
                       const Health& health, const Reconciler* reconciler, std::string version)
    : lookup_(lookup),
      shared_(shared),
      node_(node),
      health_(health),
      reconciler_(reconciler),
      version_(std::move(version)),
      start_time_(resources::WallTime()) {}

v1::Node NodeReport::DescribeNode() const {
  v1::Node node;
  node.set_id(lookup_.gateway_id());
  node.set_version(version_);
  node.set_advertised_address(lookup_.advertised_address().ToString());
  *node.mutable_start_time() = start_time_;
  const SharedUsage budget = shared_.Describe(Shared::kRegionBudget);
  node.set_region_budget_bytes(budget.capacity);
  node.set_region_used_bytes(budget.used);
  for (const SharedUsage& usage : shared_.DescribeAll()) AddSharedResource(usage, node);
  if (reconciler_ != nullptr) *node.mutable_desired_state() = reconciler_->report().state;
  for (const Health::Verdict& fault : health_.faults()) {
    node.add_faults(fault.check + ": " + fault.problem);
  }
  for (const auto& [fabric, fingerprint] : fingerprints_.Of(SecretsOf(lookup_))) {
    (*node.mutable_secret_fingerprints())[fabric] = fingerprint;
  }
  for (const devices::NodeDevice& device : devices::ListNodeDevices(node_.rdma_devices())) {
    *node.add_devices() = DescribeDevice(device);
  }

  const NodeStats stats = node_.GetStats();
  for (const LinkStats& each : stats.links) {
    v1::Link& link = *node.add_links();
    link.set_transport(std::string(TransportName(each.transport)));
    link.set_name(each.name);
    link.set_address(each.address);
    SetPackets(each.traffic, link);
    link.set_sent_bytes(each.traffic.bytes_sent);
    link.set_received_bytes(each.traffic.bytes_received);
  }
  for (const PeerStats& each : stats.peers) {
    v1::Peer& peer = *node.add_peers();
    peer.set_fabric(ChildName("", Kind::kFabric, each.fabric));
    peer.set_address(each.address.ToString());
    peer.set_state(std::string(PeerStateName(each.state)));
    peer.set_problem(text::Printable(each.problem));
    if (each.silent_for) *peer.mutable_silent_time() = resources::ToProto(*each.silent_for);
    peer.set_transport(std::string(TransportName(each.transport)));
    *peer.mutable_round_trip_time() = resources::ToProto(each.round_trip);
    peer.set_fallback_reason(each.fallback);
    peer.set_rdma_read(each.reads);
    peer.set_sealed(each.sealed);
    peer.set_forged_packets(each.packets_forged);
    peer.set_replayed_packets(each.packets_replayed);
    peer.set_path_mtu_bytes(each.mtu);
    SetPackets(each.traffic, peer);
    peer.set_retransmitted_packets(each.retransmissions);
  }
  for (const OtherReleases::Gateway& each : shared_.refusals().other_releases().gateways()) {
    AddOtherRelease(each, node);
  }
  return node;
}

absl::StatusOr<v1::ListEndpointStatsResponse> NodeReport::ListEndpointStats(
    const v1::ListEndpointStatsRequest& request) const {
  const std::string query = "stats " + request.parent();
  WEFT_ASSIGN_OR_RETURN(const auto pattern,
                        resources::NamePattern::ForChildren(Kind::kEndpoint, request.parent()));
  WEFT_ASSIGN_OR_RETURN(const size_t page_size, resources::ReadPageSize(request.page_size()));
  WEFT_ASSIGN_OR_RETURN(const auto after, resources::ReadPageToken(query, request.page_token()));
  const auto wanted = [&](const std::string& name) {
    return name > after && pattern.Matches(name);
  };

  std::map<std::string, v1::EndpointStats> found;
  for (const EndpointInfo& endpoint : lookup_.ListOpenEndpoints()) {
    const std::string name = FullName(Kind::kEndpoint, endpoint.name);
    if (!wanted(name)) continue;
    found[name].set_generation(endpoint.id);
    if (!endpoint.pod.empty()) {
      found[name].mutable_pod()->set_namespace_(endpoint.pod.name_space);
      found[name].mutable_pod()->set_name(endpoint.pod.name);
    }
    ReadCounters(UplinkLayout(*endpoint.uplink).counters(), found[name]);
    if (found.size() > page_size) break;  // They come in order of name.
  }
  for (const TransferStats& moved : node_.GetStats().transfers) {
    const std::string name = FullName(Kind::kEndpoint, {moved.fabric, moved.domain, "_gateway"});
    if (!wanted(name)) continue;
    found[name].set_generation(start_time_.seconds() * 1'000'000'000 + start_time_.nanos());
    AddTraffic(moved.operation, moved.transport, moved.operations, moved.bytes, found[name]);
  }

  v1::ListEndpointStatsResponse response;
  *response.mutable_read_time() = resources::WallTime();
  for (auto& [name, stats] : found) {
    if (static_cast<size_t>(response.endpoint_stats_size()) == page_size) {
      response.set_next_page_token(
          resources::MakePageToken(query, response.endpoint_stats().rbegin()->name()));
      break;
    }
    stats.set_name(name);
    *response.add_endpoint_stats() = std::move(stats);
  }
  return response;
}

}  // namespace weft::rpc
