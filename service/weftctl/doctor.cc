// Has the gateway check its node, and prints what it found.
#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/check.h"
#include "service/manifest/fields.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {
namespace {

constexpr const char* kFailedChecksMark = "weftctl/failed-checks";

// Lists each fix once, with the checks that call for it.
std::string FormatFixes(const v1::DiagnoseResponse& report) {
  struct Fix {
    std::string text;
    std::vector<std::string> checks;
  };
  std::vector<Fix> fixes;
  for (const v1::Check& check : report.checks()) {
    if (check.fix().empty()) continue;
    auto fix = std::ranges::find(fixes, check.fix(), &Fix::text);
    if (fix == fixes.end()) fix = fixes.insert(fix, Fix{.text = check.fix()});
    fix->checks.push_back(
        text::Printable(check.name() + (check.subject().empty() ? "" : " " + check.subject())));
  }
  std::string out;
  for (const Fix& fix : fixes) {
    absl::StrAppend(&out, "\n", absl::StrJoin(fix.checks, "\n"),
                    "\n  Fix: ", text::Printable(fix.text), "\n");
  }
  return out;
}

absl::Status ShowReport(const v1::DiagnoseResponse& report, const Options& options) {
  if (options.wants_data()) return options.output->Document(ToTree(report, Style::kData));
  std::vector<Tree> rows;
  for (const v1::Check& check : report.checks()) rows.push_back(ToTree(check, Style::kData));
  WEFT_RETURN_IF_ERROR(options.output->Rows(
      {{"CHECK", "name"}, {"RESULT", "result"}, {"SUBJECT", "subject"}, {"DETAIL", "detail"}},
      rows));
  return options.output->Text(FormatFixes(report));
}

}  // namespace

absl::Status Doctor(GatewayClient& gateway, const Options& options) {
  if (options.format == Format::kName) {
    return absl::InvalidArgumentError("--output: doctor prints table, json or yaml");
  }
  v1::DiagnoseRequest request;
  if (!options.destination.empty()) {
    WEFT_ASSIGN_OR_RETURN(const text::HostPort peer, text::ParseHostPort(options.destination));
    request.set_peer_address(peer.ToString());
  }
  WEFT_ASSIGN_OR_RETURN(const ResourceName fabric, ParseName(FabricKind(), options.fabric));
  // A gateway without the default fabric can still have its node checked.
  if (options.fabric != Options().fabric) request.set_fabric(fabric.Full());

  v1::DiagnoseResponse report;
  WEFT_RETURN_IF_ERROR(gateway.Call("Diagnose", request, report));
  WEFT_RETURN_IF_ERROR(ShowReport(report, options));
  const auto failed =
      std::ranges::count(report.checks(), v1::CHECK_RESULT_FAILED, &v1::Check::result);
  if (failed == 0) return absl::OkStatus();
  absl::Status status =
      absl::UnknownError(absl::StrCat(failed, " of ", report.checks_size(), " checks failed"));
  status.SetPayload(kFailedChecksMark, absl::Cord());
  return status;
}

bool ChecksFailed(const absl::Status& status) {
  return status.GetPayload(kFailedChecksMark).has_value();
}

}  // namespace weft::ctl
