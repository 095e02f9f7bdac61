#include "service/manifest/kinds.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/text/host_port.h"
#include "service/text/id.h"
#include "service/text/quote.h"

namespace weft::ctl {
namespace {

// Adds the settings that fabrics and domains have in common.
std::vector<Setting> WithShare(std::vector<Setting> settings) {
  settings.insert(
      settings.end(),
      {{"weight", "--weight", "N", "Its share of a busy gateway, 1 to 1000"},
       {"quota.max_endpoints", "--max-endpoints", "N", "Quota of endpoints (0: none)"},
       {"quota.max_registered_bytes", "--max-registered", "SIZE", "Quota of memory (0: none)"},
       {"quota.max_channel_bytes", "--max-channel-memory", "SIZE", "Quota of rings and pairs"},
       {"quota.max_unexpected_bytes", "--max-total-unexpected", "SIZE",
        "Quota of unmatched payload"},
       {"quota.max_bytes_per_second", "--max-rate", "RATE", "A cap such as 2GB/s or 10Gbit/s"},
       {"quota.max_transfers", "--max-transfers", "N", "Quota of running transfers"}});
  return settings;
}

const std::string& Collection(const ResourceKind& kind, size_t level) {
  return level + 1 == kind.depth ? kind.plural : AllKinds()[level]->plural;
}

// Returns the ids in `text` if it is the full name of a `kind` or an ancestor, or else its parts.
std::vector<std::string> Ids(const ResourceKind& kind, std::string_view text) {
  std::vector<std::string> parts = absl::StrSplit(std::string(text), '/');
  if (parts.size() % 2 != 0 || parts.size() > 2 * kind.depth) return parts;
  std::vector<std::string> ids;
  for (size_t i = 0; i < parts.size(); i += 2) {
    if (parts[i] != Collection(kind, i / 2)) return parts;
    ids.push_back(parts[i + 1]);
  }
  return ids;
}

absl::Status BadName(const ResourceKind& kind, std::string_view text, const std::string& why) {
  return absl::InvalidArgumentError(
      absl::StrCat("invalid ", kind.singular, " name ", text::Quote(text), ": ", why));
}

absl::Status BadId(const ResourceKind& kind, std::string_view text, const std::string& id) {
  return BadName(
      kind, text,
      absl::StrCat("the id ", text::Quote(id), " must have 1 to ", text::kMaxIdLength,
                   " letters, digits, '-', '_' or '.', and start with a letter or digit"));
}

}  // namespace

const ResourceKind& FabricKind() {
  static const ResourceKind kind{
      "fabric",
      "fabrics",
      "Fabric",
      "F",
      1,
      WithShare(
          {{"secret", "--secret-file", "FILE", "Holds the secret that its gateways share"},
           {"transport_policy", "--transport-policy", "LIST", "Such as shm,efa,udp or ^udp"},
           {"peer_timeout", "--peer-timeout", "DURATION", "How long a peer may be silent"},
           {"restart_grace", "--restart-grace", "DURATION", "How long a restart may take"},
           {"max_unexpected_bytes", "--max-unexpected", "SIZE", "Unmatched payload per endpoint"},
           {"max_unexpected_messages", "--max-unexpected-messages", "N",
            "Unmatched messages per endpoint"},
           {"inline_threshold_bytes", "--inline-threshold", "SIZE",
            "The longest message sent whole"},
           {"preposted_buffers", "--preposted-buffers", "N", "Receive buffers on an RDMA device"},
           {"buffer_groups", "--buffer-groups", "N", "Groups in which those are posted again"},
           {"profile", "--profile", "on|off", "Count the calls and cycles of operations"}}),
      "secret"};
  return kind;
}

const ResourceKind& DomainKind() {
  static const ResourceKind kind{
      "domain",
      "domains",
      "Domain",
      "F/D",
      2,
      WithShare(
          {{"token", "--attach-token-file", "FILE", "Holds the token that lets programs attach"},
           {"user_ids", "--user-ids", "IDS",
            "Who may attach without it, such as 1000,1001; or none"},
           {"closed", "--closed", "on|off", "Admit no program; those attached stay"}}),
      "token"};
  return kind;
}

const ResourceKind& EndpointKind() {
  static const ResourceKind kind{
      "endpoint",
      "endpoints",
      "Endpoint",
      "F/D/E",
      3,
      {{"capabilities", "--capabilities", "LIST", "Of messages,tagged,rma,atomics"},
       {"send_queue_size", "--send-queue-size", "N", "Sends that may be pending"},
       {"receive_queue_size", "--receive-queue-size", "N", "Receives that may be pending"}}};
  return kind;
}

const ResourceKind& RegionKind() {
  static const ResourceKind kind{
      "region",
      "regions",
      "Region",
      "F/D/R",
      3,
      {{"size_bytes", "--size", "SIZE", "Required, such as 1GiB", true},
       {"retain", "--retain", "", "Keep its bytes in a file, even if the gateway is killed", true},
       {"domain_access", "--domain-access", "ACCESS", "none, read or read-write, in its domain"},
       {"fabric_access", "--fabric-access", "ACCESS", "What other domains and nodes get"}}};
  return kind;
}

const ResourceKind& TransferKind() {
  static const ResourceKind kind{"transfer", "transfers", "Transfer", "F/D/T", 3, {}};
  return kind;
}

std::span<const ResourceKind* const> AllKinds() {
  static const std::array kinds = {&FabricKind(), &DomainKind(), &EndpointKind(), &RegionKind(),
                                   &TransferKind()};
  return kinds;
}

std::span<const ResourceKind* const> ProvisionedKinds() {
  return AllKinds().first(AllKinds().size() - 1);
}

absl::StatusOr<const ResourceKind*> FindKind(std::string_view word,
                                             std::span<const ResourceKind* const> among,
                                             std::vector<std::string> other_words) {
  const std::string lower = absl::AsciiStrToLower(std::string(word));
  std::vector<std::string> known;
  for (const ResourceKind* kind : among) {
    if (lower == kind->singular || lower == kind->plural) return kind;
    known.push_back(kind->singular);
  }
  std::ranges::move(other_words, std::back_inserter(known));
  const bool is_transfer = lower == TransferKind().singular || lower == TransferKind().plural;
  return absl::InvalidArgumentError(
      is_transfer
          ? "transfers are not provisioned: start one with `weftctl copy`"
          : absl::StrCat("unknown kind ", text::Quote(word), ": ", text::Suggest(word, known)));
}

std::string ResourceName::Full() const {
  std::string full;
  for (size_t level = 0; level < ids.size(); ++level) {
    absl::StrAppend(&full, level == 0 ? "" : "/", Collection(*kind, level), "/", ids[level]);
  }
  return full;
}

std::string ResourceName::Short() const { return absl::StrJoin(ids, "/"); }

std::string ResourceName::Described() const { return kind->singular + " " + Short(); }

ResourceName ResourceName::Parent() const {
  return {AllKinds()[kind->depth - 2], {ids.begin(), ids.end() - 1}};
}

absl::StatusOr<ResourceName> ParseName(const ResourceKind& kind, std::string_view text) {
  ResourceName name{&kind, absl::StrSplit(std::string(text), '/')};
  // Counting first keeps "fabrics/x" a domain of the fabric named "fabrics".
  if (name.ids.size() != kind.depth) name.ids = Ids(kind, text);
  if (name.ids.size() != kind.depth) return BadName(kind, text, "write it as " + kind.form);
  for (const std::string& id : name.ids) {
    if (!text::IsId(id)) return BadId(kind, text, id);
  }
  return name;
}

absl::StatusOr<ResourceName> ParsePattern(const ResourceKind& kind, std::string_view text) {
  ResourceName name{&kind};
  if (!text.empty()) name.ids = Ids(kind, text);
  if (name.ids.size() > kind.depth) return BadName(kind, text, "write it as " + kind.form);
  for (const std::string& id : name.ids) {
    if (id != "-" && !text::IsId(id)) return BadId(kind, text, id);
  }
  name.ids.resize(kind.depth, "-");
  return name;
}

std::string Shorten(std::string_view full_name) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(full_name), '/');
  std::vector<std::string> ids;
  for (size_t i = 1; i < parts.size(); i += 2) ids.push_back(parts[i]);
  return absl::StrJoin(ids, "/");
}

std::string RegionArgument::ToString() const {
  return gateway.empty() ? name.Short() : gateway + "/" + name.Short();
}

absl::StatusOr<RegionArgument> ParseRegionArgument(std::string_view text) {
  RegionArgument location;
  const std::string_view first = text.substr(0, text.find('/'));
  const bool has_gateway =
      first.find(':') != std::string_view::npos || std::ranges::count(text, '/') == 3;
  if (has_gateway) {
    if (first == text) return BadName(RegionKind(), text, "write it as HOST:PORT/F/D/R");
    WEFT_ASSIGN_OR_RETURN(const text::HostPort gateway, text::ParseHostPort(first));
    location.gateway = gateway.ToString();
    text.remove_prefix(first.size() + 1);
  }
  WEFT_ASSIGN_OR_RETURN(location.name, ParseName(RegionKind(), text));
  return location;
}

}  // namespace weft::ctl
