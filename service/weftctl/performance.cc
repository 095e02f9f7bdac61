#include "service/weftctl/performance.h"

#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/manifest/fields.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/console.h"
#include "weft/v1/performance.pb.h"

namespace weft::ctl {
namespace {

using google::protobuf::util::TimeUtil;

// The gateway ends any benchmark within this time.
constexpr std::chrono::minutes kLongestBenchmark{8};

// Prints rows of cells under these titles.
absl::Status ShowCells(Output& output, const std::vector<std::string>& titles,
                       const std::vector<std::vector<std::string>>& rows) {
  std::vector<Column> columns(titles.size());
  for (size_t i = 0; i < titles.size(); ++i) columns[i] = {titles[i], absl::StrCat(i)};
  std::vector<Tree> trees;
  trees.reserve(rows.size());
  for (const std::vector<std::string>& row : rows) {
    std::vector<Tree> cells(row.size());
    for (size_t i = 0; i < row.size(); ++i) cells[i] = StringEntry(columns[i].path, row[i]);
    trees.push_back(MapOf(std::move(cells)));
  }
  return output.Rows(columns, trees);
}

std::string FormatTime(uint64_t nanoseconds) {
  // Within a node, a tenth of a microsecond matters, so short times get more digits.
  if (nanoseconds < 10'000)
    return absl::StrFormat("%.3f us", static_cast<double>(nanoseconds) / 1e3);
  return text::FormatApproximateDuration(std::chrono::nanoseconds(nanoseconds));
}

std::string FormatRate(uint64_t per_second) {
  const auto rate = static_cast<double>(per_second);
  if (rate >= 1e6) return absl::StrFormat("%.2f M", rate / 1e6);
  return rate >= 1e4 ? absl::StrFormat("%.1f k", rate / 1e3) : absl::StrCat(per_second);
}

absl::Status ShowBenchmark(Output& output, const v1::RunBenchmarkResponse& report,
                           const std::string& fabric) {
  std::vector<std::vector<std::string>> rows;
  uint64_t verified = 0;
  for (const v1::BenchmarkResult& result : report.results()) {
    const v1::BenchmarkResult::Latency& latency = result.latency();
    const auto bandwidth = static_cast<double>(result.stream().bytes_per_second());
    rows.push_back({text::FormatSize(result.size_bytes()), result.transport(),
                    FormatTime(latency.p50_nanoseconds()), FormatTime(latency.p90_nanoseconds()),
                    FormatTime(latency.p99_nanoseconds()), FormatTime(latency.p999_nanoseconds()),
                    FormatTime(latency.max_nanoseconds()),
                    FormatRate(result.stream().messages_per_second()),
                    text::FormatApproximateSize(bandwidth) + "/s"});
    verified += result.verified_messages();
  }
  const std::string where = report.peer_address() == report.address()
                                ? "within " + report.address()
                                : "from " + report.address() + " to " + report.peer_address();
  const std::string& fallback = report.fallback_reason();
  WEFT_RETURN_IF_ERROR(ShowCells(
      output, {"SIZE", "TRANSPORT", "P50", "P90", "P99", "P99.9", "MAX", "MESSAGES/s", "BANDWIDTH"},
      rows));
  return output.Text(absl::StrCat(
      "Fabric ", fabric, ", ", text::Printable(where), ", in ",
      report.use_regions() ? "shared regions" : "ordinary memory",
      ".\nLatency is half of a round trip. A separate pass verified ", verified, " messages.\n",
      fallback.empty() ? "" : "The transport is a fallback: " + text::Printable(fallback) + "\n"));
}

absl::Status ShowProfile(Output& output, const v1::Profile& profile, const std::string& fabric) {
  const std::string advice = "`weftctl update fabric " + fabric + " --profile on` turns it on";
  if (!profile.has_start_time()) {
    return output.Text(absl::StrCat("The profile of fabric ", fabric, " is off: ", advice, ".\n"));
  }
  std::vector<std::vector<std::string>> rows;
  for (const v1::Profile::Entry& entry : profile.entries()) {
    const double mean = static_cast<double>(entry.total()) / static_cast<double>(entry.calls());
    rows.push_back({entry.operation(), absl::StrCat(entry.calls()), absl::StrCat(entry.total()),
                    absl::StrFormat("%.1f", mean), entry.unit(), entry.counter()});
  }
  const auto to_the_second = [](const google::protobuf::Timestamp& time) {
    return TimeUtil::ToString(TimeUtil::SecondsToTimestamp(time.seconds()));
  };
  WEFT_RETURN_IF_ERROR(
      ShowCells(output, {"OPERATION", "CALLS", "TOTAL", "PER-CALL", "UNIT", "COUNTER"}, rows));
  return output.Text(absl::StrCat(
      "Counted since ", to_the_second(profile.start_time()),
      profile.enabled() ? "" : ", and turned off at " + to_the_second(profile.end_time()), ".\n"));
}

}  // namespace

absl::StatusOr<std::vector<uint64_t>> ParseSizes(std::string_view list) {
  std::vector<uint64_t> sizes;
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> items, text::SplitNumbers(list));
  for (const std::string& item : items) {
    const std::vector<std::string> ends = absl::StrSplit(item, absl::MaxSplits("..", 1));
    WEFT_ASSIGN_OR_RETURN(const uint64_t first, text::ParseSize(ends.front()));
    WEFT_ASSIGN_OR_RETURN(const uint64_t last, text::ParseSize(ends.back()));
    if (first == 0) return absl::InvalidArgumentError("a message has at least 1 byte");
    if (first > last) {
      return absl::InvalidArgumentError(text::Quote(item) + " must give the smaller size first");
    }
    for (uint64_t size = first; size < last; size *= 2) sizes.push_back(size);
    sizes.push_back(last);
  }
  return sizes;
}

absl::Status Bench(GatewayClient& gateway, const Options& options) {
  WEFT_RETURN_IF_ERROR(CheckFormat("bench", options));
  WEFT_ASSIGN_OR_RETURN(const ResourceName fabric, ParseName(FabricKind(), options.fabric));
  v1::RunBenchmarkRequest request;
  request.set_fabric(fabric.Full());
  if (!options.destination.empty()) {
    WEFT_ASSIGN_OR_RETURN(const text::HostPort peer, text::ParseHostPort(options.destination));
    request.set_peer_address(peer.ToString());
  }
  request.mutable_sizes_bytes()->Add(options.sizes.begin(), options.sizes.end());
  if (options.duration) {
    *request.mutable_duration() = TimeUtil::NanosecondsToDuration(options.duration->count());
  }
  request.set_use_regions(options.use_regions);

  if (!options.on_fleet && isatty(STDERR_FILENO) != 0) Tell("Measuring; Ctrl-C cancels.\n");
  gateway.ExtendTimeout(kLongestBenchmark);
  v1::RunBenchmarkResponse report;
  WEFT_RETURN_IF_ERROR(gateway.Call("PerformanceService/RunBenchmark", request, report));
  if (options.wants_data()) return options.output->Document(ToTree(report, Style::kData));
  return ShowBenchmark(*options.output, report, fabric.Short());
}

absl::Status Profile(GatewayClient& gateway, const Options& options) {
  WEFT_RETURN_IF_ERROR(CheckFormat("profile", options));
  WEFT_ASSIGN_OR_RETURN(const ResourceName fabric, ParseName(FabricKind(), options.name));
  v1::GetProfileRequest request;
  request.set_fabric(fabric.Full());
  v1::Profile profile;
  WEFT_RETURN_IF_ERROR(gateway.Call("PerformanceService/GetProfile", request, profile));
  if (options.wants_data()) return options.output->Document(ToTree(profile, Style::kData));
  return ShowProfile(*options.output, profile, fabric.Short());
}

}  // namespace weft::ctl
