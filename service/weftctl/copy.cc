// copy and cancel.
#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "dataplane/base/check.h"
#include "service/manifest/fields.h"
#include "service/text/quantity.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kFirstPollPeriod{2};
constexpr std::chrono::milliseconds kLongestPollPeriod{100};
// A gateway that comes back resumes the transfer, so the command waits as long as its peers would.
constexpr std::chrono::seconds kLongestRestart{30};

std::string Rate(uint64_t bytes, std::chrono::nanoseconds elapsed) {
  const double seconds = std::chrono::duration<double>(elapsed).count();
  return text::FormatApproximateSize(seconds > 0 ? bytes / seconds : 0) + "/s";
}

// Draws on one line of standard error, if that is a terminal, and erases it at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (visible_) Tell("\r\x1b[K");
  }

  void Draw(const v1::Transfer& transfer) const {
    if (!visible_) return;
    const uint64_t done = std::min(transfer.transferred_bytes(), transfer.total_bytes());
    const double part = done == 0 ? 0 : static_cast<double>(done) / transfer.total_bytes();
    const std::string figures = absl::StrFormat(
        " %3d%%  %s of %s  %s", static_cast<int>(part * 100), text::FormatApproximateSize(done),
        text::FormatApproximateSize(transfer.total_bytes()),
        part == 1 ? "verifying" : Rate(done, Clock::now() - start_));
    const size_t columns = SizeOfTerminal(STDERR_FILENO).columns;
    const size_t width = std::clamp<size_t>(columns, 60, 90) - 50;
    std::string bar(static_cast<size_t>(part * width), '#');
    bar.resize(width, '-');
    Tell("\r" + ("[" + bar + "]" + figures).substr(0, columns - 1) + "\x1b[K");
  }

 private:
  const bool visible_ = isatty(STDERR_FILENO) != 0;
  const Clock::time_point start_ = Clock::now();
};

absl::Status CancelTransfer(GatewayClient& gateway, const std::string& name,
                            v1::Transfer& transfer) {
  v1::CancelTransferRequest request;
  request.set_name(name);
  return gateway.Call("CancelTransfer", request, transfer);
}

// This polls, because a watch could not tell a frozen gateway from a quiet one.
absl::Status AwaitEnd(GatewayClient& gateway, v1::Transfer& transfer) {
  v1::GetTransferRequest request;
  request.set_name(transfer.name());
  const ProgressBar bar;
  bar.Draw(transfer);
  Clock::time_point last_answer = Clock::now();
  for (auto period = kFirstPollPeriod; transfer.state() == v1::Transfer::STATE_RUNNING;
       period = std::min(period * 3 / 2, kLongestPollPeriod)) {
    if (!SleepUnlessInterrupted(period)) return CancelTransfer(gateway, request.name(), transfer);
    v1::Transfer latest;
    const absl::Status status = gateway.Call("GetTransfer", request, latest);
    if (absl::IsUnavailable(status) && Clock::now() - last_answer < kLongestRestart) continue;
    WEFT_RETURN_IF_ERROR(status);
    last_answer = Clock::now();
    transfer = std::move(latest);
    bar.Draw(transfer);
  }
  return absl::OkStatus();
}

absl::Status Failure(const v1::Transfer& transfer) {
  const std::string progress =
      absl::StrCat(" after ", text::FormatApproximateSize(transfer.transferred_bytes()), " of ",
                   text::FormatApproximateSize(transfer.total_bytes()));
  const std::string subject = "transfer " + Shorten(transfer.name());
  const std::string advice =
      ". Copy again to complete " + transfer.destination() + ", or delete it";
  if (transfer.state() == v1::Transfer::STATE_CANCELLED) {
    return absl::CancelledError(subject + " was cancelled" + progress + advice);
  }
  const int code = transfer.error().code();
  return {code == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(code),
          subject + " failed" + progress + ": " + transfer.error().message() + advice};
}

std::string Summary(const v1::Transfer& transfer) {
  const std::chrono::nanoseconds elapsed(google::protobuf::util::TimeUtil::DurationToNanoseconds(
      transfer.end_time() - transfer.create_time()));
  return absl::StrFormat(
      "copied %s to %s: %s in %s (%s) over %s, checksum xxh3:%s", transfer.source(),
      transfer.destination(), text::FormatApproximateSize(transfer.total_bytes()),
      text::FormatApproximateDuration(elapsed), Rate(transfer.total_bytes(), elapsed),
      transfer.transport(), transfer.checksum());
}

// --label is for the transfer, and the other settings are for its destination.
absl::StatusOr<v1::Transfer> ReadTransfer(const Options& options) {
  v1::Transfer transfer;
  WEFT_RETURN_IF_ERROR(
      ReadSettings(TransferKind(), {.inputs = options.inputs, .labels = options.labels}, transfer)
          .status());
  const Options of_region{
      .inputs = options.inputs, .labels = options.destination_labels, .settings = options.settings};
  v1::Region region;
  WEFT_RETURN_IF_ERROR(ReadSettings(RegionKind(), of_region, region).status());
  if (region.labels().size() != options.destination_labels.size()) {
    return absl::InvalidArgumentError(
        "--destination-label only sets labels: remove one afterwards, with `weftctl label`");
  }
  transfer.set_destination_domain_access(region.domain_access());
  transfer.set_destination_fabric_access(region.fabric_access());
  *transfer.mutable_destination_labels() = region.labels();
  return transfer;
}

}  // namespace

absl::Status Copy(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const RegionArgument source, ParseRegionArgument(options.name));
  WEFT_ASSIGN_OR_RETURN(const RegionArgument destination, ParseRegionArgument(options.destination));
  v1::CreateTransferRequest request;
  WEFT_ASSIGN_OR_RETURN(*request.mutable_transfer(), ReadTransfer(options));
  // The transfer is recorded in the domain of the end that is on this gateway.
  request.set_parent((source.gateway.empty() ? source : destination).name.Parent().Full());
  request.mutable_transfer()->set_source(source.ToString());
  request.mutable_transfer()->set_destination(destination.ToString());

  CatchInterrupts();
  v1::Transfer transfer;
  WEFT_RETURN_IF_ERROR(gateway.Call("CreateTransfer", request, transfer));
  const std::string described = "transfer " + Shorten(transfer.name());
  if (options.no_wait) return Report(TransferKind(), transfer, described + " started", options);
  if (const absl::Status status = AwaitEnd(gateway, transfer); !status.ok()) {
    return Annotate("", status, ". For the outcome, run `weftctl get " + described + "`");
  }
  if (transfer.state() != v1::Transfer::STATE_SUCCEEDED) return Failure(transfer);
  return Report(TransferKind(), transfer, Summary(transfer), options);
}

absl::Status Cancel(GatewayClient& gateway, const Options& options) {
  const ResourceKind* const only = &TransferKind();
  if (!FindKind(options.kind, {&only, 1}).ok()) {
    return absl::InvalidArgumentError(
        "only transfers can be cancelled: write `weftctl cancel transfer F/D/T`");
  }
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseName(TransferKind(), options.name));
  v1::Transfer transfer;
  WEFT_RETURN_IF_ERROR(CancelTransfer(gateway, name.Full(), transfer));
  const bool was_in_time = transfer.state() == v1::Transfer::STATE_CANCELLED;
  return Report(TransferKind(), transfer,
                absl::StrCat(name.Described(), was_in_time ? " " : " had already ",
                             TextAt(ToTree(transfer, Style::kData), "state")),
                options);
}

}  // namespace weft::ctl
