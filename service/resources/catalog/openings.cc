#include "service/resources/catalog/openings.h"

#include "dataplane/base/check.h"
#include "dataplane/formats/pair_layout.h"
#include "service/resources/catalog/quotas.h"

namespace weft::resources {
namespace {

constexpr Usage kPair{.channel_bytes = PairLayout::kFileBytes};
// In order of name, both kinds of record come after the endpoints that they refer to.
constexpr char kPairRecords[] = "pairs/";
constexpr char kUnexpectedRecord[] = "/unexpected";

std::string PairRecordName(EndpointId payer, EndpointId other) {
  return absl::StrCat(kPairRecords, HexId(payer), "-", HexId(other));
}

absl::Status EndpointGone() { return absl::NotFoundError("its endpoint is gone"); }

}  // namespace

EntryPtr Openings::Find(EndpointId id) const {
  const auto found = endpoints_.find(id);
  return found == endpoints_.end() ? nullptr : found->second;
}

absl::Status Openings::Reserve(const Entry& endpoint, const Opening& opening,
                               uint64_t unexpected_bytes) {
  const Handles handles{.attachment = opening.attachment, .endpoint_id = opening.id};
  WEFT_RETURN_IF_ERROR(
      reservations_.Put({endpoint.name, Serialize(endpoint.resource), "", handles}));
  // This record lies under the endpoint's name, so that the two are erased together.
  return reservations_.Put({endpoint.name + kUnexpectedRecord, absl::StrCat(unexpected_bytes)});
}

void Openings::Erase(EndpointId id) {
  for (;;) {
    const auto pair = pair_payers_.lower_bound({id, 0});
    if (pair == pair_payers_.end() || pair->first.first != id) break;
    RefundPair(id, pair->first.second);
  }
  SavePairs();
  const EntryPtr endpoint = endpoints_.extract(id).mapped();
  Refund(*endpoint, {.channel_bytes = endpoint->usage.channel_bytes,
                     .unexpected_bytes = endpoint->usage.unexpected_bytes});
  reservations_.Release(endpoint->name);
}

absl::StatusOr<bool> Openings::ChargePair(EndpointId payer, EndpointId other) {
  if (!AreOpen(payer, other) || pair_payers_.contains({payer, other})) return false;
  WEFT_RETURN_IF_ERROR(CheckQuotas(refusals_, *endpoints_.at(payer), kPair));
  unsaved_.emplace_back(payer, other);
  AddPair(payer, other);
  return true;
}

void Openings::RefundPair(EndpointId one, EndpointId other) {
  const auto pair = pair_payers_.extract({one, other});
  if (pair.empty()) return;
  pair_payers_.erase({other, one});
  const EndpointId payer = pair.mapped();
  Refund(*endpoints_.at(payer), kPair);
  unsaved_.emplace_back(payer, payer == one ? other : one);
}

void Openings::SavePairs() {
  if (unsaved_.empty()) return;
  const auto save = [this] {
    for (const auto& [payer, other] : unsaved_) {
      const std::string name = PairRecordName(payer, other);
      const auto pair = pair_payers_.find({payer, other});
      const bool charged = pair != pair_payers_.end() && pair->second == payer;
      const Record record{
          .name = name, .body = absl::StrCat(other), .handles = {.endpoint_id = payer}};
      WEFT_RETURN_IF_ERROR(charged ? reservations_.Put(record) : reservations_.Erase(name));
    }
    return absl::OkStatus();
  };
  // A full disk must not keep programs from talking. It only costs the charge after a restart, and
  // the next process drops a record whose endpoints are gone.
  reservations_.Together(save).IgnoreError();
  unsaved_.clear();
}

absl::Status Openings::RestoreCharge(const Record& record, const Catalog& catalog) {
  uint64_t number = 0;
  if (!absl::SimpleAtoi(record.body, &number)) return absl::DataLossError("it holds no number");
  if (record.name.starts_with(kPairRecords)) {
    if (!AreOpen(record.handles.endpoint_id, number)) return EndpointGone();
    AddPair(record.handles.endpoint_id, number);
    return absl::OkStatus();
  }
  const Catalog::Table& endpoints = catalog.table(Kind::kEndpoint);
  const auto endpoint = endpoints.find(record.name.substr(0, record.name.rfind('/')));
  if (endpoint == endpoints.end() || !endpoint->second->opening) return EndpointGone();
  Charge(*endpoint->second, {.unexpected_bytes = number});
  return absl::OkStatus();
}

bool Openings::AreOpen(EndpointId one, EndpointId other) const {
  return endpoints_.contains(one) && endpoints_.contains(other);
}

void Openings::AddPair(EndpointId payer, EndpointId other) {
  pair_payers_[{payer, other}] = payer;
  pair_payers_[{other, payer}] = payer;
  Charge(*endpoints_.at(payer), kPair);
}

}  // namespace weft::resources
