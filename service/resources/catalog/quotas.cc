#include "service/resources/catalog/quotas.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "dataplane/base/check.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/formats/uplink_layout.h"
#include "service/resources/model/errors.h"
#include "service/text/quantity.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;

constexpr Usage kPair{.channel_bytes = PairLayout::kFileBytes};
// In order of name, both kinds of record come after the endpoints that they refer to.
constexpr char kPairRecords[] = "pairs/";
constexpr char kUnexpectedRecord[] = "/unexpected";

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

std::string PairRecordName(EndpointId payer, EndpointId other) {
  return absl::StrCat(kPairRecords, HexId(payer), "-", HexId(other));
}

absl::Status EndpointGone() { return absl::NotFoundError("its endpoint is gone"); }

bool AreOpen(const Catalog& catalog, EndpointId one, EndpointId other) {
  return catalog.endpoints_by_id.contains(one) && catalog.endpoints_by_id.contains(other);
}

void AddPair(Catalog& catalog, EndpointId payer, EndpointId other) {
  catalog.pair_payers[{payer, other}] = payer;
  catalog.pair_payers[{other, payer}] = payer;
  Charge(*catalog.endpoints_by_id.at(payer), kPair);
}

}  // namespace

bool IsRunningTransfer(const Entry& entry) {
  const auto* transfer = std::get_if<v1::Transfer>(&entry.resource);
  return transfer != nullptr && transfer->state() == v1::Transfer::STATE_RUNNING;
}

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

absl::Status CheckQuotas(const Catalog& catalog, const Entry& entry, const Usage& more) {
  for (const Entry* scope = entry.parent.get(); scope != nullptr; scope = scope->parent.get()) {
    WEFT_RETURN_IF_ERROR(CheckQuota(catalog.shared->refusals(), *scope, more));
  }
  return absl::OkStatus();
}

absl::Status CheckLockable(const Catalog& catalog, const Entry& entry, uint64_t bytes) {
  if (bytes <= catalog.lockable_bytes ||
      (catalog.DescribeFabric(entry.fabric()).transports & TransportBit(Transport::kEfa)) == 0) {
    return absl::OkStatus();
  }
  return Error(kResourceExhausted, Describe(entry.name), " needs ", text::FormatSize(bytes),
               ", and the gateway's memlock limit (RLIMIT_MEMLOCK) lets it register ",
               text::FormatSize(catalog.lockable_bytes),
               " with its EFA devices: start weftd after `ulimit -l unlimited` or with "
               "LimitMEMLOCK=infinity, "
               "or leave efa out of the fabric's transport policy");
}

void Charge(Entry& entry, const Usage& more) { Adjust(entry, more, std::plus<>()); }
void Refund(Entry& entry, Usage less) { Adjust(entry, less, std::minus<>()); }

absl::Status ReserveUnexpectedBytes(Catalog& catalog, const Entry& endpoint, uint64_t bytes) {
  // Under the endpoint's name, so that it is erased with the endpoint's reservation.
  return catalog.reservations->Put({endpoint.name + kUnexpectedRecord, absl::StrCat(bytes)});
}

bool IsReservedCharge(const Record& record) { return record.handles.attachment == 0; }

absl::Status RestoreCharge(Catalog& catalog, const Record& record) {
  uint64_t number = 0;
  if (!absl::SimpleAtoi(record.body, &number)) return absl::DataLossError("it holds no number");
  if (record.name.starts_with(kPairRecords)) {
    if (!AreOpen(catalog, record.handles.endpoint_id, number)) return EndpointGone();
    AddPair(catalog, record.handles.endpoint_id, number);
    return absl::OkStatus();
  }
  const Catalog::Table& endpoints = catalog.table(Kind::kEndpoint);
  const auto endpoint = endpoints.find(record.name.substr(0, record.name.rfind('/')));
  if (endpoint == endpoints.end() || !endpoint->second->opening) return EndpointGone();
  Charge(*endpoint->second, {.unexpected_bytes = number});
  return absl::OkStatus();
}

absl::StatusOr<bool> ChargePair(Catalog& catalog, EndpointId payer, EndpointId other) {
  if (!AreOpen(catalog, payer, other) || catalog.pair_payers.contains({payer, other})) return false;
  WEFT_RETURN_IF_ERROR(CheckQuotas(catalog, *catalog.endpoints_by_id.at(payer), kPair));
  // A full disk must not keep programs from talking. It only costs the charge after a restart.
  catalog.reservations
      ->Put({.name = PairRecordName(payer, other),
             .body = absl::StrCat(other),
             .handles = {.endpoint_id = payer}})
      .IgnoreError();
  AddPair(catalog, payer, other);
  return true;
}

void RefundPair(Catalog& catalog, EndpointId one, EndpointId other) {
  const auto pair = catalog.pair_payers.extract({one, other});
  if (pair.empty()) return;
  catalog.pair_payers.erase({other, one});
  const EndpointId payer = pair.mapped();
  Refund(*catalog.endpoints_by_id.at(payer), kPair);
  // The next process drops a record whose endpoints are gone.
  catalog.reservations->Erase(PairRecordName(payer, payer == one ? other : one)).IgnoreError();
}

void RefundOpening(Catalog& catalog, Entry& endpoint, EndpointId id) {
  for (;;) {
    const auto pair = catalog.pair_payers.lower_bound({id, 0});
    if (pair == catalog.pair_payers.end() || pair->first.first != id) break;
    RefundPair(catalog, id, pair->first.second);
  }
  Refund(endpoint, {.channel_bytes = endpoint.usage.channel_bytes,
                    .unexpected_bytes = endpoint.usage.unexpected_bytes});
}

}  // namespace weft::resources
