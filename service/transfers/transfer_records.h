#pragma once

#include <cstddef>

#include "service/resources/catalog/edit.h"

namespace weft::transfers {

// Writes what becomes of transfers into their entries, and bounds their history. Thread-safe.
class TransferRecords {
 public:
  // Beyond this, the transfers that ended first are forgotten.
  static constexpr size_t kMaxEnded = 1000;

  TransferRecords(resources::Editor& editor, const resources::Catalog& catalog,
                  const SharedResources& shared)
      : editor_(editor), catalog_(catalog), shared_(shared) {}

  // Takes the output fields of `report`, whose name and uid say which transfer. Only its end is
  // stored. False if the transfer is gone, or had already ended.
  bool Report(const v1::Transfer& report);

 private:
  void ForgetOldTransfers(resources::Edit& edit);

  resources::Editor& editor_;
  const resources::Catalog& catalog_;
  const SharedResources& shared_;
};

}  // namespace weft::transfers
