// Runs transfers, which are copies between regions that need no program. The runner keeps each
// transfer's record and its copy in step.
//
// May use: api/include, dataplane/base, dataplane/gateway, service/peering,
// service/resources/catalog, service/resources/model, service/resources/provisioning,
// service/resources/regions, service/resources/storage, service/text.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "dataplane/base/job_group.h"
#include "dataplane/base/waiting.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/transfers/transfer_records.h"
#include "service/transfers/transfer_starter.h"

namespace weft::transfers {

// Thread-safe.
class TransferRunner {
 public:
  TransferRunner(resources::Provisioner& provisioner, const resources::Lookup& lookup,
                 TransferRecords records, TransferStarter starter)
      : provisioner_(provisioner), lookup_(lookup), records_(records), starter_(starter) {}
  // Halts what is running, and waits for that.
  ~TransferRunner();

  // Resumes a transfer that the last process left running.
  void Restart(const v1::Transfer& transfer);

  // Returns once the transfer is copying. One that cannot start leaves no record.
  absl::StatusOr<resources::Resource> Create(const resources::CreateRequest& request);
  // Returns once no transfer of that name touches a region any more.
  void Cancel(const std::string& name);

  // Halts every transfer and leaves its record as running. Waits for at most `patience`.
  void Halt(Duration patience);

 private:
  struct ActiveTransfer {
    v1::Transfer transfer;
    bool restarted = false;
    bool copying = false;
    bool should_end = false;
    bool ended = false;
    absl::Status refusal;  // This says why a new transfer could not start.
  };

  std::shared_ptr<ActiveTransfer> Launch(const v1::Transfer& transfer, bool restarted);
  void Run(ActiveTransfer& active);
  absl::StatusOr<std::unique_ptr<RunningTransfer>> StartCopy(ActiveTransfer& active);
  void Report(ActiveTransfer& active, const TransferProgress& progress);

  resources::Provisioner& provisioner_;
  const resources::Lookup& lookup_;
  TransferRecords records_;
  TransferStarter starter_;

  std::mutex mutex_;  // This also guards the flags of each ActiveTransfer.
  Condition changed_;
  std::list<std::shared_ptr<ActiveTransfer>> active_;
  bool halting_ = false;
  JobGroup running_;  // This comes last, so that its jobs have ended before the rest is destroyed.
};

}  // namespace weft::transfers
