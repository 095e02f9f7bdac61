// What counts against the quotas of a domain and of its fabric. All need the catalog's lock.
#pragma once

#include <string>

#include "service/resources/catalog/catalog.h"

namespace weft::resources {

bool IsRunningTransfer(const Entry& entry);

// What the entry takes by existing.
Usage UsageOf(const Entry& entry);
// What an endpoint that opens now takes besides: its rings, and its bound on unexpected payload.
Usage UsageOfOpening(const Entry& endpoint);
// `scope` is a fabric or a domain.
QuotaUsage DescribeQuota(const Entry& scope);

// RESOURCE_EXHAUSTED, naming the limit, if the entry's domain or fabric has no room for `more`.
// The refusal has been logged and counted.
absl::Status CheckQuotas(const Catalog& catalog, const Entry& entry, const Usage& more);
// The same, if the devices of the entry's fabric could never register that many bytes.
absl::Status CheckLockable(const Catalog& catalog, const Entry& entry, uint64_t bytes);
// Each changes the usage of the entry and of all that hold it.
void Charge(Entry& entry, const Usage& more);
void Refund(Entry& entry, Usage less);

// Stores what the usage of an opening cannot be worked out from after a restart.
absl::Status ReserveUnexpectedBytes(Catalog& catalog, const Entry& endpoint, uint64_t bytes);
bool IsReservedCharge(const Record& record);
// After the endpoints' own reservations.
absl::Status RestoreCharge(Catalog& catalog, const Record& record);

// Charges `payer` for the memory that two open endpoints share. False if either has paid already.
absl::StatusOr<bool> ChargePair(Catalog& catalog, EndpointId payer, EndpointId other);
void RefundPair(Catalog& catalog, EndpointId one, EndpointId other);
// Refunds all that came with the endpoint's opening, its pairs included, whoever paid for them.
void RefundOpening(Catalog& catalog, Entry& endpoint, EndpointId id);

}  // namespace weft::resources
