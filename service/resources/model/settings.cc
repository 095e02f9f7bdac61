#include "service/resources/model/settings.h"
#include "dataplane/link/link.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/formats/attach_protocol.h"
#include "google/protobuf/util/field_mask_util.h"
#include "google/protobuf/util/message_differencer.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"

namespace weft::resources {
namespace {

using google::protobuf::FieldMask;
using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;
using google::protobuf::util::MessageDifferencer;
using namespace std::chrono_literals;
using Paths = std::vector<std::string>;

constexpr size_t kMaxSecretBytes = 1024;
constexpr size_t kMinTokenBytes = 16;
constexpr int kMaxUserIds = 256;
constexpr uint32_t kDefaultQueueSize = 1024;
constexpr uint32_t kMinPrepostedBuffers = kMaxBurstDatagrams;
constexpr uint32_t kMaxPrepostedBuffers = 32768;
// With a single group, nothing would be posted again until no buffer was left.
constexpr uint32_t kMinBufferGroups = 2;

// The fields that a caller sets. All others belong to the gateway.
struct Settable {
  Paths changeable;
  Paths immutable;
};

// Adds the fields that fabrics and domains have in common.
Paths WithShare(Paths paths) {
  paths.insert(paths.end(), {"weight", "quota.max_endpoints", "quota.max_registered_bytes",
                             "quota.max_channel_bytes", "quota.max_unexpected_bytes",
                             "quota.max_bytes_per_second", "quota.max_transfers"});
  return paths;
}

Settable SettableFields(Kind kind) {
  switch (kind) {
    case Kind::kFabric:
      return {
          WithShare({"labels", "secret", "transport_policy", "peer_timeout", "restart_grace",
                     "max_unexpected_bytes", "max_unexpected_messages", "inline_threshold_bytes",
                     "preposted_buffers", "buffer_groups", "profile"})};
    case Kind::kDomain:
      return {WithShare({"labels", "token", "user_ids", "closed"})};
    case Kind::kEndpoint:
      return {{"labels", "capabilities", "send_queue_size", "receive_queue_size"}};
    case Kind::kRegion:
      return {{"labels", "domain_access", "fabric_access"}, {"size_bytes", "retain"}};
    case Kind::kTransfer:
      return {{"labels"},
              {"source", "destination", "destination_domain_access", "destination_fabric_access",
               "destination_labels"}};
  }
  return {};
}

const Message& AsMessage(const Resource& resource) {
  return std::visit([](const Message& message) -> const Message& { return message; }, resource);
}
Message& AsMessage(Resource& resource) {
  return std::visit([](Message& message) -> Message& { return message; }, resource);
}
Labels& MutableLabels(Resource& resource) {
  return *std::visit([](auto& message) { return message.mutable_labels(); }, resource);
}

Resource Blank(Kind kind) {
  const Resource blanks[kKindCount] = {v1::Fabric(), v1::Domain(), v1::Endpoint(), v1::Region(),
                                       v1::Transfer()};
  return blanks[static_cast<size_t>(kind)];
}

void CopyFields(const Paths& paths, const Resource& from, Resource& to) {
  FieldMask mask;
  for (const std::string& path : paths) mask.add_paths(path);
  FieldMaskUtil::MergeOptions options;
  options.set_replace_message_fields(true);
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(AsMessage(from), mask, options, &AsMessage(to));
}

bool IsSet(const Message& message, const std::string& path) {
  const size_t dot = path.find('.');
  const auto* field = message.GetDescriptor()->FindFieldByName(path.substr(0, dot));
  const auto* reflection = message.GetReflection();
  if (dot != std::string::npos) {
    return IsSet(reflection->GetMessage(message, field), path.substr(dot + 1));
  }
  return field->is_repeated() ? reflection->FieldSize(message, field) > 0
                              : reflection->HasField(message, field);
}

// A policy that allows shm must list it first, because it is then always used within a node.
absl::Status NormalizeTransportPolicy(std::string& policy) {
  constexpr std::string_view kField = "transport_policy";
  const std::string lowered = absl::AsciiStrToLower(policy);
  absl::string_view list = absl::StripAsciiWhitespace(lowered);
  if (list.empty()) list = kDefaultTransportPolicy;
  const bool excludes = absl::ConsumePrefix(&list, "^");
  Paths names;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    std::string name(absl::StripAsciiWhitespace(item));
    if (name != "shm" && name != "udp" && name != "efa" && name != "verbs") {
      return BadField(kField, text::Quote(name), " is not one of shm, udp, efa and verbs");
    }
    if (std::ranges::count(names, name) > 0) return BadField(kField, name, " is listed twice");
    names.push_back(std::move(name));
  }
  const bool has_shm = std::ranges::count(names, "shm") > 0;
  if (excludes && names.size() == 1 + kLinksBestFirst.size()) {
    return BadField(kField, text::Quote(policy), " cannot be honoured: it leaves no transport");
  }
  if (!excludes && has_shm && names.front() != "shm") {
    return BadField(kField, text::Quote(policy),
                    " cannot be honoured: put shm first, or leave it out");
  }
  policy = absl::StrCat(excludes ? "^" : "", absl::StrJoin(names, ","));
  return absl::OkStatus();
}

absl::Status NormalizeDuration(std::string_view field, Duration fallback,
                               google::protobuf::Duration& value) {
  constexpr std::chrono::seconds kLongest = 24h;
  if (value.seconds() == 0 && value.nanos() == 0) value = ToProto(fallback);
  if (value.seconds() < 0 || value.seconds() > kLongest.count() || value.nanos() < 0 ||
      FromProto(value) < 100ms || FromProto(value) > kLongest) {
    return BadField(field, "use a duration from 100ms to 24h");
  }
  value = ToProto(FromProto(value));
  return absl::OkStatus();
}

template <typename Scope>
absl::Status NormalizeShare(Scope& scope) {
  // An empty quota is cleared, so that it compares equal to none.
  if (scope.quota().ByteSizeLong() == 0) scope.clear_quota();
  if (scope.weight() == 0) scope.set_weight(ShareConfig::kDefaultWeight);
  if (scope.weight() > ShareConfig::kMaxWeight) {
    return BadField("weight", scope.weight(), " is out of range: use 1 to ",
                    ShareConfig::kMaxWeight);
  }
  const uint64_t rate = scope.quota().max_bytes_per_second();
  if (rate != 0 && rate < ShareConfig::kLeastRate) {
    return BadField("quota.max_bytes_per_second", rate, " is too low: use at least ",
                    text::FormatSize(ShareConfig::kLeastRate), ", or 0 for no cap");
  }
  return absl::OkStatus();
}

absl::Status NormalizeTunables(v1::Fabric& fabric) {
  constexpr ReceiveQueueShape kDefault;
  static_assert(kDefault.groups <= kMinPrepostedBuffers, "the default must suit any queue");
  if (fabric.inline_threshold_bytes() == 0) {
    fabric.set_inline_threshold_bytes(attach::kMaxInlineThreshold);
  }
  if (fabric.preposted_buffers() == 0) fabric.set_preposted_buffers(kDefault.buffers);
  if (fabric.buffer_groups() == 0) fabric.set_buffer_groups(kDefault.groups);

  if (fabric.inline_threshold_bytes() > attach::kMaxInlineThreshold) {
    return BadField("inline_threshold_bytes", fabric.inline_threshold_bytes(),
                    " is out of range: use 1 to ", attach::kMaxInlineThreshold);
  }
  const uint32_t buffers = fabric.preposted_buffers();
  if (buffers < kMinPrepostedBuffers || buffers > kMaxPrepostedBuffers) {
    return BadField("preposted_buffers", buffers, " is out of range: use ", kMinPrepostedBuffers,
                    " to ", kMaxPrepostedBuffers);
  }
  if (fabric.buffer_groups() < kMinBufferGroups || fabric.buffer_groups() > buffers) {
    return BadField("buffer_groups", fabric.buffer_groups(), " is out of range: use ",
                    kMinBufferGroups, " to ", buffers, ", the number of preposted_buffers");
  }
  return absl::OkStatus();
}

absl::Status Normalize(v1::Fabric& fabric) {
  if (fabric.secret().size() > kMaxSecretBytes) {
    return BadField("secret", "use at most ", kMaxSecretBytes, " bytes");
  }
  fabric.set_secret_set(!fabric.secret().empty());
  WEFT_RETURN_IF_ERROR(NormalizeTransportPolicy(*fabric.mutable_transport_policy()));
  WEFT_RETURN_IF_ERROR(NormalizeDuration("peer_timeout", 30s, *fabric.mutable_peer_timeout()));
  WEFT_RETURN_IF_ERROR(NormalizeDuration("restart_grace", 5min, *fabric.mutable_restart_grace()));
  if (fabric.max_unexpected_bytes() == 0) fabric.set_max_unexpected_bytes(64 * kMiB);
  if (fabric.max_unexpected_messages() == 0) fabric.set_max_unexpected_messages(1 << 20);
  if (fabric.max_unexpected_bytes() > kMaxRegionBytes) {
    return BadField("max_unexpected_bytes", "use at most ", text::FormatSize(kMaxRegionBytes));
  }
  WEFT_RETURN_IF_ERROR(NormalizeShare(fabric));
  return NormalizeTunables(fabric);
}

absl::Status Normalize(v1::Domain& domain) {
  const std::string& token = domain.token();
  if (!token.empty() && (token.size() < kMinTokenBytes || token.size() > kMaxSecretBytes)) {
    return BadField("token", "use ", kMinTokenBytes, " to ", kMaxSecretBytes,
                    " bytes, such as the output of `openssl rand -hex 32`");
  }
  // Programs read it from a file, and drop the white space around it.
  if (absl::StripAsciiWhitespace(token) != token) {
    return BadField("token", "remove the white space at its start or end");
  }
  domain.set_token_set(!token.empty());
  auto& ids = *domain.mutable_user_ids();
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (ids.size() > kMaxUserIds) return BadField("user_ids", "list at most ", kMaxUserIds);
  return NormalizeShare(domain);
}

absl::Status Normalize(v1::Endpoint& endpoint) {
  for (const int capability : endpoint.capabilities()) {
    if (capability == v1::CAPABILITY_UNSPECIFIED || !v1::Capability_IsValid(capability)) {
      return BadField("capabilities", capability,
                      " is not one of CAPABILITY_MESSAGES, CAPABILITY_TAGGED, CAPABILITY_RMA and "
                      "CAPABILITY_ATOMICS");
    }
  }
  EndpointLimits limits = LimitsOf(endpoint);
  if (limits.capabilities == Capabilities::kNone) limits.capabilities = Capabilities::kAll;
  if (limits.send_queue_size == 0) limits.send_queue_size = kDefaultQueueSize;
  if (limits.receive_queue_size == 0) limits.receive_queue_size = kDefaultQueueSize;
  return SetLimits(limits, endpoint);
}

absl::Status Normalize(v1::Region& region) {
  for (const auto& [field, access] : {std::pair("domain_access", region.domain_access()),
                                      std::pair("fabric_access", region.fabric_access())}) {
    if (!v1::Access_IsValid(access)) {
      return BadField(field, "use ACCESS_NONE, ACCESS_READ or ACCESS_READ_WRITE");
    }
  }
  if (region.domain_access() == v1::ACCESS_UNSPECIFIED) {
    region.set_domain_access(v1::ACCESS_READ_WRITE);
  }
  if (region.fabric_access() == v1::ACCESS_UNSPECIFIED) {
    region.set_fabric_access(v1::ACCESS_READ_WRITE);
  }
  if (region.state() == v1::Region::STATE_UNSPECIFIED) region.set_state(v1::Region::STATE_READY);
  return CheckRegionSize(region.size_bytes());
}

absl::Status Normalize(v1::Transfer& transfer) {
  const std::string fabric = Shorten(transfer.name()).fabric;
  for (const auto& [field, end] :
       {std::pair("source", transfer.source()), std::pair("destination", transfer.destination())}) {
    WEFT_ASSIGN_OR_RETURN(const RegionLocation location, ParseRegionLocation(field, end));
    if (location.region.fabric != fabric) {
      return BadField(field, "nothing crosses between fabrics: name a region of fabric ", fabric);
    }
  }
  v1::Region destination;
  destination.set_domain_access(transfer.destination_domain_access());
  destination.set_fabric_access(transfer.destination_fabric_access());
  WEFT_RETURN_IF_ERROR(Normalize(destination));
  WEFT_RETURN_IF_ERROR(CheckLabels(transfer.destination_labels()));
  if (transfer.source() == transfer.destination()) {
    return BadField("destination", "it is the source: name another region");
  }
  if (transfer.state() == v1::Transfer::STATE_UNSPECIFIED) {
    transfer.set_state(v1::Transfer::STATE_RUNNING);
  }
  return absl::OkStatus();
}

absl::Status NormalizeAny(Resource& resource) {
  WEFT_RETURN_IF_ERROR(CheckLabels(LabelsOf(resource)));
  return std::visit([](auto& message) { return Normalize(message); }, resource);
}

void MarkChanged(Resource& resource) {
  std::visit(
      [](auto& message) {
        message.set_etag(HexId(RandomId()));
        *message.mutable_update_time() = WallTime();
      },
      resource);
}

// The paths that `mask` stands for, with "quota" spelt out.
Paths ExpandMask(const FieldMask& mask, const Resource& wanted, const Settable& fields) {
  Paths paths;
  const bool all = mask.paths_size() == 1 && mask.paths(0) == "*";
  if (all || mask.paths().empty()) {
    for (const std::string& path : fields.changeable) {
      // No Get returns these, so writing back what one returned must not clear them.
      const bool hidden = path == "secret" || path == "token";
      if (IsSet(AsMessage(wanted), path) || (all && !hidden)) paths.push_back(path);
    }
    for (const std::string& path : fields.immutable) {
      if (IsSet(AsMessage(wanted), path)) paths.push_back(path);
    }
    return paths;
  }
  for (const std::string& path : mask.paths()) {
    const size_t before = paths.size();
    for (const std::string& known : fields.changeable) {
      if (known.starts_with(path + ".")) paths.push_back(known);
    }
    if (paths.size() == before) paths.push_back(path);
  }
  return paths;
}

absl::Status UpdateField(const std::string& path, const Settable& fields, const Resource& wanted,
                         Resource& updated) {
  constexpr std::string_view kLabelPrefix = "labels.";
  if (path.starts_with(kLabelPrefix)) {
    const std::string key = path.substr(kLabelPrefix.size());
    if (const auto label = LabelsOf(wanted).find(key); label != LabelsOf(wanted).end()) {
      MutableLabels(updated)[key] = label->second;
    } else {
      MutableLabels(updated).erase(key);
    }
  } else if (std::ranges::count(fields.changeable, path) > 0) {
    CopyFields({path}, wanted, updated);
  } else if (std::ranges::count(fields.immutable, path) > 0) {
    Resource changed = updated;
    CopyFields({path}, wanted, changed);
    if (!MessageDifferencer::Equals(AsMessage(changed), AsMessage(updated))) {
      return BadField(path, "it cannot change: delete ", Describe(NameOf(updated)),
                      " and create it again");
    }
  } else {
    return BadField("update_mask", text::Quote(path), " is not a field that can change: use ",
                    absl::StrJoin(fields.changeable, ", "));
  }
  return absl::OkStatus();
}

}  // namespace

const std::string& NameOf(const Resource& resource) {
  return *std::visit([](const auto& message) { return &message.name(); }, resource);
}

const std::string& EtagOf(const Resource& resource) {
  return *std::visit([](const auto& message) { return &message.etag(); }, resource);
}

const Labels& LabelsOf(const Resource& resource) {
  return *std::visit([](const auto& message) { return &message.labels(); }, resource);
}

std::string Serialize(const Resource& resource) { return AsMessage(resource).SerializeAsString(); }

absl::StatusOr<Resource> Deserialize(const std::string& name, const std::string& bytes) {
  WEFT_ASSIGN_OR_RETURN(const Kind kind, KindOfName(name));
  Resource resource = Blank(kind);
  if (!AsMessage(resource).ParseFromString(bytes) || NameOf(resource) != name) {
    return Error(absl::StatusCode::kDataLoss, "the record of ", Describe(name), " is unreadable");
  }
  // A record that lacks the tunables or a weight gets their defaults.
  if (auto* fabric = std::get_if<v1::Fabric>(&resource)) {
    WEFT_RETURN_IF_ERROR(NormalizeTunables(*fabric));
    WEFT_RETURN_IF_ERROR(NormalizeShare(*fabric));
  } else if (auto* domain = std::get_if<v1::Domain>(&resource)) {
    WEFT_RETURN_IF_ERROR(NormalizeShare(*domain));
  }
  return resource;
}

absl::StatusOr<Resource> MakeResource(const std::string& name, const Resource& wanted) {
  const Settable fields = SettableFields(KindOf(wanted));
  Resource made = Blank(KindOf(wanted));
  CopyFields(fields.changeable, wanted, made);
  CopyFields(fields.immutable, wanted, made);
  MarkChanged(made);
  std::visit(
      [&](auto& message) {
        message.set_name(name);
        message.set_uid(HexId(RandomId()));
        *message.mutable_create_time() = message.update_time();
      },
      made);
  WEFT_RETURN_IF_ERROR(NormalizeAny(made));
  return made;
}

absl::StatusOr<Resource> UpdateResource(const Resource& current, const Resource& wanted,
                                        const FieldMask& mask) {
  const Settable fields = SettableFields(KindOf(current));
  Resource updated = current;
  for (const std::string& path : ExpandMask(mask, wanted, fields)) {
    WEFT_RETURN_IF_ERROR(UpdateField(path, fields, wanted, updated));
  }
  WEFT_RETURN_IF_ERROR(NormalizeAny(updated));
  if (!MessageDifferencer::Equals(AsMessage(updated), AsMessage(current))) MarkChanged(updated);
  return updated;
}

absl::Status CheckRegionSize(uint64_t size) {
  if (size <= kMaxRegionBytes) return absl::OkStatus();
  return BadField("size_bytes", size, " is too large: use at most ",
                  text::FormatSize(kMaxRegionBytes));
}

}  // namespace weft::resources
