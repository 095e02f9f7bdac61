#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/catalog/catalog.h"
#include "service/resources/sharing/refusals.h"
#include "service/resources/storage/reservations.h"

namespace weft::resources {

// The endpoints that are open or reserved, by id, and who pays for the memory that two of them
// share. A charge that a restart could not work out again has a reservation of its own.
class Openings {
 public:
  Openings(Reservations& reservations, Refusals& refusals)
      : reservations_(reservations), refusals_(refusals) {}

  // Null unless the endpoint is open or reserved.
  EntryPtr Find(EndpointId id) const;
  // Stores what the next process must know of an endpoint that is about to open.
  absl::Status Reserve(const Entry& endpoint, const Opening& opening, uint64_t unexpected_bytes);
  void Add(EndpointId id, const EntryPtr& endpoint) { endpoints_[id] = endpoint; }
  // Refunds all that came with the opening, its pairs included, whoever paid for them.
  void Erase(EndpointId id);

  // False if either endpoint has closed, or has paid for the pair already.
  absl::StatusOr<bool> ChargePair(EndpointId payer, EndpointId other);
  void RefundPair(EndpointId one, EndpointId other);
  // Stores the charges and refunds of pairs since the last call, for the next process.
  void SavePairs();

  // Whether a reservation is a charge. Restore those after the endpoints that they refer to.
  static bool IsCharge(const Record& record) { return record.handles.attachment == 0; }
  absl::Status RestoreCharge(const Record& record, const Catalog& catalog);

 private:
  bool AreOpen(EndpointId one, EndpointId other) const;
  void AddPair(EndpointId payer, EndpointId other);

  Reservations& reservations_;
  Refusals& refusals_;
  std::map<EndpointId, EntryPtr> endpoints_;
  // Each pair is listed under both orders of its ids, so that either end can find it.
  std::map<std::pair<EndpointId, EndpointId>, EndpointId> pair_payers_;
  std::vector<std::pair<EndpointId, EndpointId>> unsaved_;  // Each has its payer first.
};

}  // namespace weft::resources
