#include "service/transfers/transfer_records.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"

namespace weft::transfers {

using resources::Edit;
using resources::EntryPtr;
using resources::Kind;

bool TransferRecords::Report(const v1::Transfer& report) {
  Edit edit(editor_, Edit::Scope::kProvisioning);
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kTransfer, report.name());
  if (!entry.ok() || !IsRunningTransfer(**entry)) return false;
  v1::Transfer transfer = std::get<v1::Transfer>((*entry)->resource);
  if (transfer.uid() != report.uid()) return false;
  transfer.set_state(report.state());
  transfer.set_total_bytes(report.total_bytes());
  transfer.set_transferred_bytes(report.transferred_bytes());
  transfer.set_transport(report.transport());
  if (report.state() == v1::Transfer::STATE_RUNNING) {
    edit.Apply(*entry, transfer, {}).IgnoreError();  // Only serving a region can fail.
    return true;
  }
  transfer.set_checksum(report.checksum());
  if (report.has_error()) *transfer.mutable_error() = report.error();
  *transfer.mutable_end_time() = resources::WallTime();
  if (report.state() == v1::Transfer::STATE_FAILED) ++(*entry)->parent->failed_transfers;
  if (const absl::Status stored = edit.ReviseOrApply(*entry, transfer, {}); !stored.ok()) {
    spdlog::warn("{} has ended, but will run again after a restart: {}",
                 resources::Describe(report.name()), resources::MessageOf(stored));
  }
  ForgetOldTransfers(edit);
  return true;
}

void TransferRecords::ForgetOldTransfers(Edit& edit) {
  std::vector<EntryPtr> ended;
  for (const auto& [name, entry] : catalog_.table(Kind::kTransfer)) {
    if (!IsRunningTransfer(*entry)) ended.push_back(entry);
  }
  if (ended.size() <= kMaxEnded) return;
  // One fabric's busy history must not push out the little that another has.
  FairShare records = shared_.Divide(kMaxEnded);
  for (const EntryPtr& entry : ended) records.Take(entry->fabric().fabric_id);
  std::erase_if(ended, [&](const EntryPtr& entry) {
    const FabricId fabric = entry->fabric().fabric_id;
    return records.held(fabric) <= records.reserve(fabric);
  });
  if (ended.empty()) return;
  const EntryPtr oldest = std::ranges::min(ended, {}, [](const EntryPtr& entry) {
    const auto& time = std::get<v1::Transfer>(entry->resource).end_time();
    return std::pair(time.seconds(), time.nanos());
  });
  edit.Delete(oldest).IgnoreError();  // It stays, which harms nobody.
}

}  // namespace weft::transfers
