#include "service/resources/catalog/catalog.h"

#include "service/resources/catalog/management.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"

namespace weft::resources {
namespace {

// Public on purpose: --dev gateways trust each other.
constexpr char kDevSecret[] = "weft-dev-shared-secret";

template <typename Scope>
void ShowUsage(const Usage& usage, Scope& scope) {
  scope.mutable_usage()->set_endpoints(usage.endpoints);
  scope.mutable_usage()->set_regions(usage.regions);
  scope.mutable_usage()->set_registered_bytes(usage.registered_bytes);
  scope.mutable_usage()->set_channel_bytes(usage.channel_bytes);
  scope.mutable_usage()->set_unexpected_bytes(usage.unexpected_bytes);
  scope.mutable_usage()->set_transfers(usage.transfers);
}

void ShowOpening(const Entry& entry, const IpPort& gateway, v1::Endpoint& endpoint) {
  if (!entry.opening) {
    endpoint.set_state(v1::Endpoint::STATE_DETACHED);
    return;
  }
  endpoint.set_state(entry.opening->uplink != nullptr ? v1::Endpoint::STATE_ATTACHED
                                                      : v1::Endpoint::STATE_RESERVED);
  const EndpointAddress address{
      .gateway = gateway, .fabric = entry.fabric().fabric_id, .endpoint = entry.opening->id};
  endpoint.set_address(&address, sizeof address);
  if (const PodName& pod = entry.opening->pod; !pod.empty()) {
    endpoint.mutable_pod()->set_namespace_(pod.name_space);
    endpoint.mutable_pod()->set_name(pod.name);
  }
}

}  // namespace

Resource Render(const Entry& entry, const IpPort& gateway) {
  Resource shown = entry.resource;
  if (auto* fabric = std::get_if<v1::Fabric>(&shown)) {
    fabric->clear_secret();
    ShowUsage(entry.usage, *fabric);
  } else if (auto* domain = std::get_if<v1::Domain>(&shown)) {
    domain->clear_token();
    ShowUsage(entry.usage, *domain);
  } else if (auto* endpoint = std::get_if<v1::Endpoint>(&shown)) {
    ShowOpening(entry, gateway, *endpoint);
  }
  return shown;
}

EndpointInfo DescribeOpening(const Entry& endpoint) {
  const Opening opening = endpoint.opening.value_or(Opening());
  return {.name = Shorten(endpoint.name),
          .fabric = endpoint.fabric().fabric_id,
          .id = opening.id,
          .attachment = opening.attachment,
          .limits = opening.limits,
          .max_unexpected_bytes = endpoint.usage.unexpected_bytes,
          .ephemeral = endpoint.ephemeral(),
          .uplink = opening.uplink,
          .pod = opening.pod};
}

bool IsReadable(const v1::Region& region) { return region.state() == v1::Region::STATE_READY; }

absl::Status NotFound(std::string_view name) {
  return Error(absl::StatusCode::kNotFound, Describe(name), " does not exist");
}

std::string AttachmentRecordName(AttachmentId id) { return "attachments/" + HexId(id); }

absl::StatusOr<EntryPtr> Catalog::Find(Kind kind, std::string_view name) const {
  const auto found = table(kind).find(name);
  if (found != table(kind).end() && found->second->live()) return found->second;
  if (kind != Kind::kFabric) {
    if (auto parent = Find(ParentKind(kind), ParentName(name)); !parent.ok()) return parent;
  }
  return NotFound(name);
}

absl::StatusOr<EntryPtr> Catalog::FindToUse(Kind kind, std::string_view name) const {
  absl::StatusOr<EntryPtr> found = Find(kind, name);
  for (const Entry* entry = found.ok() ? found->get() : nullptr; entry != nullptr;
       entry = entry->parent.get()) {
    if (entry->name == being_deleted) {
      return Error(absl::StatusCode::kAborted, Describe(entry->name), " is being deleted");
    }
  }
  return found;
}

std::vector<EntryPtr> Catalog::Descendants(const Entry& entry) const {
  std::vector<EntryPtr> found;
  const std::string prefix = entry.name + "/";
  for (const Kind kind : {Kind::kTransfer, Kind::kEndpoint, Kind::kRegion, Kind::kDomain}) {
    for (auto row = table(kind).lower_bound(prefix);
         row != table(kind).end() && row->first.starts_with(prefix); ++row) {
      found.push_back(row->second);
    }
  }
  return found;
}

std::vector<AttachmentId> Catalog::AttachmentsWithin(const Entry& entry) const {
  std::vector<AttachmentId> found;
  if (entry.kind() != Kind::kFabric && entry.kind() != Kind::kDomain) return found;
  for (const auto& [id, attachment] : attachments) {
    if (attachment.domain.get() == &entry || attachment.domain->parent.get() == &entry) {
      found.push_back(id);
    }
  }
  return found;
}

Resource Catalog::Show(const Entry& entry) const {
  Resource shown = Render(entry, dataplane->advertised_address());
  ShowManagement(*this, entry, shown);
  return shown;
}

FabricInfo Catalog::DescribeFabric(const Entry& fabric) const {
  const auto& settings = std::get<v1::Fabric>(fabric.resource);
  uint32_t allowed = AllowsSharedMemory(settings) ? TransportBit(Transport::kShm) : 0;
  for (const Transport link : LinkPolicyOf(settings).allowed) allowed |= TransportBit(link);
  return {.id = fabric.fabric_id,
          .name = Shorten(fabric.name).fabric,
          .secret = dev && settings.secret().empty() ? kDevSecret : settings.secret(),
          .peer_timeout = FromProto(settings.peer_timeout()),
          .restart_grace = FromProto(settings.restart_grace()),
          .max_unexpected_messages = settings.max_unexpected_messages(),
          .direct_local = AllowsSharedMemory(settings),
          .inline_threshold = settings.inline_threshold_bytes(),
          .transports = allowed & dataplane->transports()};
}

}  // namespace weft::resources
