#include "service/transfers/transfer_runner.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/text/quote.h"

namespace weft::transfers {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(100);

absl::StatusOr<RemoteName> ParseEnd(std::string_view field, const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const auto location, resources::ParseRegionLocation(field, text));
  const ShortName& region = location.region;
  return RemoteName{location.gateway, region.fabric, region.domain, region.id};
}

void Describe(const TransferProgress& progress, v1::Transfer& transfer) {
  transfer.set_total_bytes(progress.total_bytes);
  transfer.set_transferred_bytes(progress.copied_bytes);
  if (progress.transport != Transport::kNone) {
    transfer.set_transport(std::string(TransportName(progress.transport)));
  }
  if (progress.phase != TransferProgress::Phase::kDone) return;
  if (progress.status.ok()) {
    transfer.set_state(v1::Transfer::STATE_SUCCEEDED);
    transfer.set_checksum(resources::HexId(progress.checksum));
  } else if (absl::IsCancelled(progress.status)) {
    transfer.set_state(v1::Transfer::STATE_CANCELLED);
  } else {
    // The cause may quote a peer, and a stored string that is not UTF-8 could not be read back.
    const std::string cause = text::Printable(resources::MessageOf(progress.status));
    transfer.set_state(v1::Transfer::STATE_FAILED);
    transfer.mutable_error()->set_code(progress.status.raw_code());
    transfer.mutable_error()->set_message(cause);
    spdlog::warn("{} failed: {}", resources::Describe(transfer.name()), cause);
  }
}

}  // namespace

TransferRunner::~TransferRunner() { Halt({}); }

void TransferRunner::Restart(const v1::Transfer& transfer) {
  spdlog::info("resuming {}", resources::Describe(transfer.name()));
  Launch(transfer, /*restarted=*/true);
}

absl::StatusOr<resources::Resource> TransferRunner::Create(
    const resources::CreateRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const resources::Created created, provisioner_.Create(request));
  if (!created.is_new) return created.resource;
  const auto& transfer = std::get<v1::Transfer>(created.resource);
  const std::shared_ptr<ActiveTransfer> active = Launch(transfer, /*restarted=*/false);
  std::unique_lock lock(mutex_);
  changed_.Wait(lock, [&] { return active->copying || active->ended; });
  WEFT_RETURN_IF_ERROR(active->refusal);
  lock.unlock();
  return provisioner_.Get(resources::Kind::kTransfer, transfer.name());
}

void TransferRunner::Cancel(const std::string& name) {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<ActiveTransfer>> named;
  for (const std::shared_ptr<ActiveTransfer>& active : active_) {
    if (active->transfer.name() != name) continue;
    active->should_end = true;
    named.push_back(active);
  }
  changed_.NotifyAll();
  changed_.Wait(lock, [&] { return std::ranges::all_of(named, &ActiveTransfer::ended); });
}

void TransferRunner::Halt(Duration patience) {
  std::unique_lock lock(mutex_);
  halting_ = true;
  changed_.NotifyAll();
  const auto all_ended = [&] { return std::ranges::all_of(active_, &ActiveTransfer::ended); };
  changed_.Wait(lock, all_ended, Now() + patience);
}

std::shared_ptr<TransferRunner::ActiveTransfer> TransferRunner::Launch(const v1::Transfer& transfer,
                                                                       bool restarted) {
  auto active = std::make_shared<ActiveTransfer>();
  active->transfer = transfer;
  active->restarted = restarted;
  const std::lock_guard lock(mutex_);
  active_.remove_if([](const std::shared_ptr<ActiveTransfer>& earlier) { return earlier->ended; });
  running_.Post(this_job::tenant(), JobKind::kSlow, [this, active] { Run(*active); });
  active_.push_back(active);
  return active;
}

void TransferRunner::Run(ActiveTransfer& active) {
  absl::StatusOr<std::unique_ptr<RunningTransfer>> copy = StartCopy(active);
  if (copy.ok()) {
    std::unique_lock lock(mutex_);
    active.copying = true;
    changed_.NotifyAll();
    changed_.Wait(lock, [&] { return active.should_end || halting_; });
    lock.unlock();
    copy->reset();  // This cancels the copy if need be, and waits for its last report.
  } else {
    const resources::DeleteRequest undo{
        .kind = resources::Kind::kTransfer, .name = active.transfer.name(), .force = true};
    if (active.restarted || !provisioner_.Delete(undo).ok()) {
      Report(active, {.phase = TransferProgress::Phase::kDone, .status = copy.status()});
    }
  }
  const std::lock_guard lock(mutex_);
  active.refusal = copy.status();
  active.ended = true;
  changed_.NotifyAll();
}

absl::StatusOr<std::unique_ptr<RunningTransfer>> TransferRunner::StartCopy(ActiveTransfer& active) {
  TransferSpec spec{.resumes = active.restarted};
  WEFT_ASSIGN_OR_RETURN(spec.source, ParseEnd("source", active.transfer.source()));
  WEFT_ASSIGN_OR_RETURN(spec.destination, ParseEnd("destination", active.transfer.destination()));
  const auto& labels = active.transfer.destination_labels();
  spec.destination_traits = {resources::IfGiven(active.transfer.destination_domain_access()),
                             resources::IfGiven(active.transfer.destination_fabric_access()),
                             {labels.begin(), labels.end()}};
  WEFT_ASSIGN_OR_RETURN(const FabricInfo fabric, lookup_.FindFabric(spec.source.fabric));
  this_job::ContinueAs(fabric.id, JobKind::kSlow);
  // After a restart nobody is there to retry, and the peer or a region's owner may be back soon.
  const Instant give_up = After(Now(), active.restarted ? fabric.peer_timeout : Duration());
  while (true) {
    auto copy =
        starter_.Start(spec, [this, &active](const auto& progress) { Report(active, progress); });
    const bool may_pass = absl::IsUnavailable(copy.status()) || absl::IsAborted(copy.status());
    if (!may_pass || Now() >= give_up) return copy;
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return active.should_end || halting_; };
    if (changed_.Wait(lock, is_over, Now() + kRetryInterval)) {
      return absl::CancelledError("the transfer was cancelled");
    }
  }
}

void TransferRunner::Report(ActiveTransfer& active, const TransferProgress& progress) {
  std::unique_lock lock(mutex_);
  // A transfer that fails because we are stopping stays recorded as running, for the next process.
  if (halting_ && !active.should_end && !progress.status.ok()) return;
  lock.unlock();
  v1::Transfer report = active.transfer;
  Describe(progress, report);
  if (records_.Report(report) && progress.phase != TransferProgress::Phase::kDone) {
    return;
  }
  lock.lock();
  active.should_end = true;
  changed_.NotifyAll();
}

}  // namespace weft::transfers
