#include "service/weftctl/top.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/text/quantity.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"
#include "weft/types.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {
namespace {

constexpr std::chrono::seconds kDefaultInterval{1};

struct Totals {
  std::map<std::string, uint64_t> bytes;  // The key is the operation.
  std::set<std::string> transports;
  uint64_t operations = 0;
  uint64_t errors = 0;
};

Totals Sum(const v1::EndpointStats& stats) {
  Totals totals;
  for (const v1::EndpointStats::Traffic& traffic : stats.traffic()) {
    totals.bytes[traffic.operation()] += traffic.bytes();
    totals.operations += traffic.operations();
    totals.transports.insert(traffic.transport());
  }
  for (const auto& [cause, count] : stats.errors()) totals.errors += count;
  return totals;
}

Tree PodEntry(const v1::Pod& pod) {
  Tree entry = MapOf({StringEntry("namespace", pod.namespace_()), StringEntry("name", pod.name())});
  entry.key = "pod";
  return entry;
}

absl::StatusOr<Sample> TakeSample(GatewayClient& gateway, const ResourceName& domains) {
  v1::ListEndpointStatsRequest request;
  request.set_parent(domains.Full());
  Sample sample;
  do {
    v1::ListEndpointStatsResponse page;
    WEFT_RETURN_IF_ERROR(
        gateway.Call("ListEndpointStats", request, page, Until::kTimeoutOrInterrupt));
    for (const v1::EndpointStats& stats : page.endpoint_stats()) {
      sample.endpoints[stats.name()] = stats;
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  sample.time = std::chrono::steady_clock::now();
  return sample;
}

std::vector<Column> RateColumns() {
  return {{"ENDPOINT", "name"},
          {"TRANSPORT", "transports"},
          {"SEND/s", "send_bytes_per_second"},
          {"RECEIVE/s", "receive_bytes_per_second"},
          {"READ/s", "read_bytes_per_second"},
          {"WRITE/s", "write_bytes_per_second"},
          {"ATOMIC/s", "all_atomic_bytes_per_second"},
          {"REMOTE/s", "all_remote_bytes_per_second"},
          {"OPS/s", "operations_per_second"},
          {"ERRORS", "errors"},
          {"UNEXPECTED", "unexpected_messages"},
          {"NAMESPACE", "pod.namespace"},
          {"POD", "pod.name"}};
}

// Draws over the last frame, cut to the window so that nothing wraps or scrolls.
std::string Frame(const GatewayClient& gateway, std::span<const Tree> rows) {
  const TerminalSize size = SizeOfTerminal(STDOUT_FILENO);
  const std::string page = absl::StrCat(
      "Gateway ", gateway.address(), ", open endpoints: ", rows.size(), ". Ctrl-C quits.\n",
      FormatTable(RateColumns(), rows.first(std::min(rows.size(), size.rows))));
  std::string frame = "\x1b[H";
  size_t lines = 0;
  for (const absl::string_view line : absl::StrSplit(page, '\n', absl::SkipEmpty())) {
    if (++lines == size.rows) break;
    absl::StrAppend(&frame, line.substr(0, size.columns - 1), "\x1b[K\n");
  }
  return frame + "\x1b[J";
}

}  // namespace

std::vector<Tree> RatesBetween(const Sample& before, const Sample& now, Style style) {
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  // A program writes its own counters, so they may go backwards.
  const auto rate = [&](uint64_t from, uint64_t to) {
    return to > from ? (to - from) / seconds : 0;
  };
  const bool rounded = style == Style::kRounded;

  std::multimap<double, Tree, std::greater<>> by_rate;
  for (const auto& [name, stats] : now.endpoints) {
    const auto earlier = before.endpoints.find(name);
    const bool continues =
        earlier != before.endpoints.end() && earlier->second.generation() == stats.generation();
    Totals from = continues ? Sum(earlier->second) : Totals();
    Totals to = Sum(stats);

    Tree transports = ListOf({});
    transports.key = "transports";
    for (const std::string& each : to.transports)
      transports.children.push_back(StringEntry("", each));
    std::vector<Tree> row = {StringEntry("name", rounded ? Shorten(name) : name), transports};
    const auto add_bytes = [&](std::string_view of, double bytes) {
      row.push_back(LiteralEntry(
          std::string(of) + "_bytes_per_second",
          rounded ? text::FormatApproximateSize(bytes) : absl::StrFormat("%.0f", bytes)));
    };
    double all_bytes = 0;
    double atomic_bytes = 0;
    double remote_bytes = 0;
    for (size_t index = 0; index < kOperationCount; ++index) {
      const std::string operation(OperationName(static_cast<Operation>(index)));
      const double bytes = rate(from.bytes[operation], to.bytes[operation]);
      add_bytes(operation, bytes);
      all_bytes += bytes;
      if (operation.starts_with("remote_")) {
        remote_bytes += bytes;
      } else if (operation.ends_with("atomic")) {
        atomic_bytes += bytes;
      }
    }
    if (rounded) {  // A table has no room for a column each.
      add_bytes("all_atomic", atomic_bytes);
      add_bytes("all_remote", remote_bytes);
    }
    row.push_back(LiteralEntry("operations_per_second",
                               absl::StrFormat("%.1f", rate(from.operations, to.operations))));
    row.push_back(LiteralEntry("errors", absl::StrCat(to.errors)));
    row.push_back(LiteralEntry("unexpected_messages", absl::StrCat(stats.unexpected_messages())));
    if (stats.has_pod()) row.push_back(PodEntry(stats.pod()));
    by_rate.emplace(all_bytes, MapOf(std::move(row)));
  }
  std::vector<Tree> rows;
  rows.reserve(by_rate.size());
  for (auto& [bytes, row] : by_rate) rows.push_back(std::move(row));
  return rows;
}

absl::Status Top(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceName domains, ParsePattern(DomainKind(), options.name));
  const bool is_live =
      !options.wants_data() && !options.on_fleet && !options.count && isatty(STDOUT_FILENO) != 0;
  const uint32_t count = options.count.value_or(is_live ? 0 : 1);
  const Style style = options.wants_data() ? Style::kData : Style::kRounded;

  WEFT_ASSIGN_OR_RETURN(Sample before, TakeSample(gateway, domains));
  CatchInterrupts();
  if (is_live) WEFT_RETURN_IF_ERROR(Print(Frame(gateway, {})));
  for (uint64_t shown = 0; count == 0 || shown < count; ++shown) {
    if (!SleepUnlessInterrupted(options.interval.value_or(kDefaultInterval))) break;
    absl::StatusOr<Sample> now = TakeSample(gateway, domains);
    if (InterruptingSignal() != 0) break;
    WEFT_RETURN_IF_ERROR(now.status());
    std::vector<Tree> rows = RatesBetween(before, *now, style);
    before = *std::move(now);
    if (options.wants_data()) {
      WEFT_RETURN_IF_ERROR(options.output->Record(ListOf(std::move(rows))));
    } else if (is_live) {
      WEFT_RETURN_IF_ERROR(Print(Frame(gateway, rows)));
    } else {
      if (shown > 0) WEFT_RETURN_IF_ERROR(options.output->Text("\n"));
      WEFT_RETURN_IF_ERROR(options.output->Rows(RateColumns(), rows));
    }
  }
  return absl::OkStatus();
}

}  // namespace weft::ctl
