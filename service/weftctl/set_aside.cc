// list set-aside, recover and purge.
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/manifest/fields.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/storage.h"
#include "weft/v1/storage.pb.h"

namespace weft::ctl {
namespace {

using google::protobuf::util::TimeUtil;

// People name a file by its id, or by the region that it was.
absl::StatusOr<std::string> ParseId(const std::string& word) {
  if (word.find('/') == std::string::npos && text::IsUtf8(word)) return word;
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseName(RegionKind(), word));
  return name.Full();
}

Tree RowOf(const v1::SetAside& file) {
  Tree row = ToTree(file, Style::kRounded);
  const std::chrono::seconds left((file.expire_time() - TimeUtil::GetCurrentTime()).seconds());
  row.children.push_back(
      StringEntry("left", file.has_expire_time()
                              ? "in " + text::FormatApproximateDuration(std::max(left, left.zero()))
                              : "never"));
  return row;
}

const char* DryRunMark(const Options& options) { return options.dry_run ? " (dry run)" : ""; }

}  // namespace

absl::Status ListSetAside(GatewayClient& gateway, const Options& options) {
  if (!options.name.empty() || !options.selector.empty()) {
    return absl::InvalidArgumentError(options.kind + " takes no name or selector");
  }
  std::vector<Tree> rows;
  std::string ids;
  const auto stream = gateway.Subscribe("StorageService/ListSetAside", v1::ListSetAsideRequest());
  for (v1::ListSetAsideResponse response; stream->Read(response);) {
    const v1::SetAside& file = response.set_aside();
    rows.push_back(options.wants_data() ? ToTree(file, Style::kData) : RowOf(file));
    ids += text::Printable(file.id()) + "\n";
  }
  WEFT_RETURN_IF_ERROR(stream->Finish());
  if (options.wants_data()) return options.output->Document(ListOf(std::move(rows)));
  if (options.format == Format::kName) return options.output->Text(ids);
  return options.output->Rows({{"ID", "id"},
                               {"REGION", "region.name"},
                               {"SIZE", "size_bytes"},
                               {"REASON", "reason"},
                               {"AGE", "set_aside_time"},
                               {"EXPIRES", "left"}},
                              rows);
}

absl::Status Recover(GatewayClient& gateway, const Options& options) {
  v1::RestoreSetAsideRequest request;
  WEFT_ASSIGN_OR_RETURN(*request.mutable_id(), ParseId(options.name));
  if (!options.destination.empty()) {
    WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseName(RegionKind(), options.destination));
    request.set_name(name.Full());
  }
  request.set_size_bytes(options.length.value_or(0));
  request.set_validate_only(options.dry_run);
  v1::Region region;
  // Bytes may have to be copied, which can take any time, so the call has no timeout.
  WEFT_RETURN_IF_ERROR(
      gateway.Call("StorageService/RestoreSetAside", request, region, Until::kInterrupt));
  const char* doubt = region.state() == v1::Region::STATE_READY
                          ? ""
                          : ", but its bytes may not be whole: read it with --allow-incomplete";
  return Report(
      RegionKind(), region,
      absl::StrCat("region ", Shorten(region.name()), " recovered", DryRunMark(options), doubt),
      options);
}

absl::Status Purge(GatewayClient& gateway, const Options& options) {
  v1::PurgeSetAsideRequest request;
  WEFT_ASSIGN_OR_RETURN(*request.mutable_id(), ParseId(options.name));
  request.set_validate_only(options.dry_run);
  v1::SetAside file;
  WEFT_RETURN_IF_ERROR(gateway.Call("StorageService/PurgeSetAside", request, file));
  if (options.wants_data()) return options.output->Document(ToTree(file, Style::kData));
  const std::string sentence = absl::StrCat(
      file.id(), file.has_region() ? ", once region " + Shorten(file.region().name()) + "," : "",
      " purged", DryRunMark(options));
  return options.output->Text(
      text::Printable(options.format == Format::kName ? file.id() : sentence) + "\n");
}

}  // namespace weft::ctl
