#include "service/metrics/shared_resource_series.h"

#include <map>
#include <string>
#include <string_view>
#include <tuple>

namespace weft::metrics {
namespace {

// Reference: Shared resources. `resource` names a `weft.v1.SharedResource`. The `check` of a
// refusal is `share`, `quota`, `admission` or `peer`, and its `cause` is the resource, the quota,
// or one of `token`, `user`, `closed`, `unknown_domain`, `not_applied` (a fault in the manifests),
// `version` (a library or a peer of another release) and `ticket` (one that this gateway did not
// give). Its `fabric` is empty if the request named none of this gateway.
constexpr Metric kCapacity = {"weft_shared_capacity", "How much of the resource fabrics share.",
                              "resource"};
constexpr Metric kUsed = {"weft_shared_used", "How much of the shared resource the fabric holds.",
                          "fabric resource"};
constexpr Metric kLimit = {"weft_shared_limit",
                           "How much of the shared resource the fabric could hold now.",
                           "fabric resource"};
constexpr Metric kRefusals = {
    "weft_refusals_total",
    "Programs and peers that were refused, and requests beyond a quota or share.",
    "fabric check cause"};

// rate() misses a series' first value, so each fabric's refusals are listed from 0.
constexpr const char* kAttachCauses[] = {"token", "user", "unknown_domain", "closed"};
constexpr const char* kQuotas[] = {"endpoints", "registered_bytes", "channel_bytes",
                                   "unexpected_bytes", "transfers"};

const char* NameOf(Refusals::Kind kind) {
  switch (kind) {
    case Refusals::Kind::kAttach:
      return "admission";
    case Refusals::Kind::kPeer:
      return "peer";
    case Refusals::Kind::kQuota:
      return "quota";
    case Refusals::Kind::kShare:
      return "share";
  }
  return "";
}

}  // namespace

void AddSharedResourceSeries(SharedResources& shared, Exposition& out) {
  using Kind = Refusals::Kind;
  const std::vector<SharedUsage> all = shared.DescribeAll();
  std::map<std::tuple<std::string, Kind, std::string_view>, uint64_t> refusals;
  for (const SharedUsage& usage : all) {
    const Label resource = {"resource", usage.name};
    out.Add(kCapacity, usage.capacity, {resource});
    for (const auto& [fabric, part] : usage.fabrics) {
      const Labels labels = {{"fabric", fabric}, resource};
      out.Add(kUsed, part.used, labels);
      out.Add(kLimit, part.limit, labels);
      refusals[{fabric, Kind::kShare, usage.name}] = 0;
    }
  }
  for (const auto& [fabric, part] : all.front().fabrics) {
    for (const char* cause : kAttachCauses) refusals[{fabric, Kind::kAttach, cause}] = 0;
    for (const char* quota : kQuotas) refusals[{fabric, Kind::kQuota, quota}] = 0;
  }
  refusals[{"", Kind::kAttach, "unknown_domain"}] = 0;
  for (const Refusals::Count& refused : shared.refusals().List()) {
    refusals[{refused.fabric, refused.kind, refused.cause}] = refused.count;
  }
  for (const auto& [key, count] : refusals) {
    const auto& [fabric, kind, cause] = key;
    out.Add(kRefusals, count,
            {{"fabric", fabric}, {"check", NameOf(kind)}, {"cause", std::string(cause)}});
  }
}

}  // namespace weft::metrics
