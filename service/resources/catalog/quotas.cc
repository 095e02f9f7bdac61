#include "service/resources/catalog/quotas.h"

#include <algorithm>
#include <functional>

#include "dataplane/base/check.h"
#include "dataplane/formats/uplink_layout.h"
#include "service/resources/model/errors.h"
#include "service/text/quantity.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

const v1::Quota& QuotaOf(const Entry& scope) {
  return scope.kind() == Kind::kFabric ? std::get<v1::Fabric>(scope.resource).quota()
                                       : std::get<v1::Domain>(scope.resource).quota();
}

bool Exceeds(uint64_t used, uint64_t more, uint64_t quota) {
  return more != 0 && quota != 0 && !RangeFits(used, more, quota);
}

absl::Status TooManyBytes(const Entry& scope, const std::string& wanted, uint64_t used,
                          uint64_t quota, const char* remedy) {
  return Error(kResourceExhausted, wanted, " would exceed the quota of ", Describe(scope.name),
               ", which uses ", text::FormatSize(used), " of ", text::FormatSize(quota), ": ",
               remedy);
}

absl::Status CheckQuota(Refusals& refusals, const Entry& scope, const Usage& more) {
  const Usage& used = scope.usage;
  const Usage quota = DescribeQuota(scope).quota;
  const auto refuse = [&](const char* resource, absl::Status why) {
    refusals.Report(scope.fabric().fabric_id, Refusals::Kind::kQuota, resource, MessageOf(why));
    return why;
  };
  if (Exceeds(used.endpoints, more.endpoints, quota.endpoints)) {
    return refuse("endpoints",
                  Error(kResourceExhausted, Describe(scope.name), " has reached its quota of ",
                        quota.endpoints, " endpoints: remove one, or raise quota.max_endpoints"));
  }
  if (Exceeds(used.transfers, more.transfers, quota.transfers)) {
    return refuse(
        "transfers",
        Error(kResourceExhausted, Describe(scope.name), " has reached its quota of ",
              quota.transfers, " running transfers: wait for one, or raise quota.max_transfers"));
  }
  if (Exceeds(used.registered_bytes, more.registered_bytes, quota.registered_bytes)) {
    return refuse("registered_bytes",
                  TooManyBytes(scope, absl::StrCat(more.registered_bytes, " more bytes"),
                               used.registered_bytes, quota.registered_bytes,
                               "remove regions, or raise quota.max_registered_bytes"));
  }
  if (Exceeds(used.channel_bytes, more.channel_bytes, quota.channel_bytes)) {
    return refuse(
        "channel_bytes",
        TooManyBytes(scope, text::FormatSize(more.channel_bytes) + " more of channel memory",
                     used.channel_bytes, quota.channel_bytes,
                     "close endpoints, or raise quota.max_channel_bytes"));
  }
  if (Exceeds(used.unexpected_bytes, more.unexpected_bytes, quota.unexpected_bytes)) {
    return refuse(
        "unexpected_bytes",
        TooManyBytes(scope,
                     text::FormatSize(more.unexpected_bytes) + " more for unexpected messages",
                     used.unexpected_bytes, quota.unexpected_bytes,
                     "close endpoints, raise quota.max_unexpected_bytes, or lower the fabric's "
                     "max_unexpected_bytes, which each endpoint takes of it"));
  }
  return absl::OkStatus();
}

// Applies `change` to each figure of the entry and of all that hold it.
template <typename Change>
void Adjust(Entry& entry, const Usage& by, Change change) {
  for (Entry* holder = &entry; holder != nullptr; holder = holder->parent.get()) {
    for (const auto figure : {&Usage::endpoints, &Usage::regions, &Usage::registered_bytes,
                              &Usage::channel_bytes, &Usage::unexpected_bytes, &Usage::transfers}) {
      holder->usage.*figure = change(holder->usage.*figure, by.*figure);
    }
  }
}

}  // namespace

Usage UsageOf(const Entry& entry) {
  if (entry.kind() == Kind::kEndpoint) return {.endpoints = 1};
  if (entry.kind() == Kind::kRegion) {
    return {.regions = 1, .registered_bytes = entry.region().size_bytes()};
  }
  return {.transfers = IsRunningTransfer(entry) ? 1U : 0U};
}

Usage UsageOfOpening(const Entry& endpoint) {
  uint64_t bound = std::get<v1::Fabric>(endpoint.fabric().resource).max_unexpected_bytes();
  for (const Entry* scope = endpoint.parent.get(); scope != nullptr; scope = scope->parent.get()) {
    const v1::Quota& quota = QuotaOf(*scope);
    if (quota.max_unexpected_bytes() == 0) continue;
    // With both quotas, every endpoint that is allowed finds room.
    bound = std::min(bound, quota.max_unexpected_bytes() / std::max(quota.max_endpoints(), 1U));
  }
  return {.channel_bytes = UplinkLayout::kUpRingBytes + UplinkLayout::kDownRingBytes,
          .unexpected_bytes = bound};
}

QuotaUsage DescribeQuota(const Entry& scope) {
  const v1::Quota& quota = QuotaOf(scope);
  return {.used = scope.usage,
          .quota = {.endpoints = quota.max_endpoints(),
                    .registered_bytes = quota.max_registered_bytes(),
                    .channel_bytes = quota.max_channel_bytes(),
                    .unexpected_bytes = quota.max_unexpected_bytes(),
                    .transfers = quota.max_transfers()},
          .max_bytes_per_second = quota.max_bytes_per_second(),
          .weight = scope.kind() == Kind::kFabric ? std::get<v1::Fabric>(scope.resource).weight()
                                                  : std::get<v1::Domain>(scope.resource).weight()};
}

absl::Status CheckQuotas(Refusals& refusals, const Entry& entry, const Usage& more) {
  for (const Entry* scope = entry.parent.get(); scope != nullptr; scope = scope->parent.get()) {
    WEFT_RETURN_IF_ERROR(CheckQuota(refusals, *scope, more));
  }
  return absl::OkStatus();
}

void Charge(Entry& entry, const Usage& more) { Adjust(entry, more, std::plus<>()); }
void Refund(Entry& entry, Usage less) { Adjust(entry, less, std::minus<>()); }

}  // namespace weft::resources
