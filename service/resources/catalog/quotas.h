// What counts against the quotas of a domain and of its fabric. The counts lie in the entries.
#pragma once

#include "absl/status/statusor.h"
#include "service/resources/catalog/entry.h"
#include "service/resources/sharing/refusals.h"

namespace weft::resources {

// What the entry takes by existing.
Usage UsageOf(const Entry& entry);
// What an endpoint that opens now takes besides: its rings, and its bound on unexpected payload.
Usage UsageOfOpening(const Entry& endpoint);
// `scope` is a fabric or a domain.
QuotaUsage DescribeQuota(const Entry& scope);

// RESOURCE_EXHAUSTED, naming the limit, if the entry's domain or fabric has no room for `more`.
absl::Status CheckQuotas(Refusals& refusals, const Entry& entry, const Usage& more);
// Each changes the usage of the entry and of all that hold it.
void Charge(Entry& entry, const Usage& more);
void Refund(Entry& entry, Usage less);

}  // namespace weft::resources
