// backup and restore.
#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/backup_file.h"
#include "service/weftctl/console.h"
#include "service/weftctl/storage.h"

namespace weft::ctl {
namespace {

using Start = v1::RestoreResourceRequest::Start;
using Response = v1::RestoreResourceResponse;

// Turns a full name into "region F/D/R".
std::string Described(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '/');
  std::string kind = parts[parts.size() < 2 ? 0 : parts.size() - 2];
  if (!kind.empty()) kind.pop_back();
  return text::Printable(kind + " " + Shorten(name));
}

std::string ParentOf(const std::string& name) {
  const size_t slash = name.rfind('/', name.rfind('/') - 1);
  return slash == std::string::npos ? "" : name.substr(0, slash);
}

bool IsWithin(const std::string& name, const std::string& outer) {
  return name == outer || name.starts_with(outer + "/");
}

// What a backup holds, without the regions' bytes.
class Contents {
 public:
  struct Item {
    v1::StoredResource resource;
    std::optional<v1::EndOfBytes> end;
    BackupReader::Position bytes_at;
    uint64_t bytes = 0;
  };

  // `next` is where the following entry starts. Returns false if the entry is out of order.
  bool Add(const v1::BackupEntry& entry, BackupReader::Position next = {}) {
    if (entry.has_header()) header = entry.header();
    if (entry.has_resource()) items.push_back({.resource = entry.resource(), .bytes_at = next});
    if (!entry.has_data() && !entry.has_end()) return true;
    if (items.empty() || items.back().end) return false;
    items.back().bytes += entry.data().size();
    if (entry.has_end()) items.back().end = entry.end();
    // The gateway gave up on this reading of the region.
    if (entry.has_end() && entry.end().state() == v1::Region::STATE_UNSPECIFIED) items.pop_back();
    return true;
  }

  v1::BackupEntry::Header header;
  std::vector<Item> items;
};

absl::Status ReportBackup(const Contents& contents, const Options& options) {
  uint64_t bytes = 0;
  std::vector<Tree> flawed;
  for (const Contents::Item& item : contents.items) {
    bytes += item.bytes;
    if (!item.end || item.end->state() == v1::Region::STATE_READY) continue;
    flawed.push_back(MapOf(
        {StringEntry("name", item.resource.name()), StringEntry("problem", item.end->problem())}));
    Tell(absl::StrCat("weftctl: the backup of ", Described(item.resource.name()),
                      " is not whole: ", text::Printable(item.end->problem()), "\n"));
  }
  if (!options.wants_data()) {
    return options.output->Text(
        absl::StrCat(contents.items.size(), " resources and ", text::FormatApproximateSize(bytes),
                     " of retained bytes backed up to ", text::Printable(options.file), "\n"));
  }
  Tree not_whole = ListOf(std::move(flawed));
  not_whole.key = "not_whole";
  return options.output->Document(MapOf(
      {StringEntry("file", options.file), StringEntry("gateway_id", contents.header.gateway_id()),
       LiteralEntry("resources", absl::StrCat(contents.items.size())),
       LiteralEntry("retained_bytes", absl::StrCat(bytes)), std::move(not_whole)}));
}

absl::StatusOr<Contents> ReadContents(BackupReader& file) {
  Contents contents;
  for (v1::BackupEntry entry;;) {
    WEFT_ASSIGN_OR_RETURN(const bool more, file.Next(entry));
    if (!more) return contents;
    if (!contents.Add(entry, file.position())) return file.Damaged("it has bytes of no region");
  }
}

// Fails only for the file's faults. The call's Finish reports those of the gateway.
absl::Status SendBytes(BackupReader& file, const Contents::Item& item, ClientCall& stream) {
  WEFT_RETURN_IF_ERROR(file.Seek(item.bytes_at));
  v1::RestoreResourceRequest request;
  for (v1::BackupEntry entry;;) {
    WEFT_ASSIGN_OR_RETURN(const bool more, file.Next(entry));
    if (!more || !entry.has_data()) return absl::OkStatus();
    request.set_data(std::move(*entry.mutable_data()));
    if (!stream.Write(request)) return absl::OkStatus();
  }
}

absl::StatusOr<Response> RestoreItem(GatewayClient& gateway, BackupReader& file,
                                     const Contents::Item& item, const Start& start) {
  // The gateway may read all of a large region to see whether it is blank.
  const auto stream = gateway.Open("StorageService/RestoreResource",
                                   item.bytes == 0 ? Until::kTimeout : Until::kInterrupt);
  v1::RestoreResourceRequest first;
  *first.mutable_start() = start;
  absl::Status sent;
  if (stream->Write(first) && item.end && !start.validate_only()) {
    sent = SendBytes(file, item, *stream);
  }
  Response response;
  const absl::Status status = stream->Conclude(response);
  WEFT_RETURN_IF_ERROR(sent);
  if (!status.ok()) return status;
  return response;
}

// Prints what became of each resource, and sums up.
class RestoreReport {
 public:
  explicit RestoreReport(const Options& options) : options_(options) {}

  absl::Status Add(const std::string& name, const absl::StatusOr<Response>& response) {
    std::string result = "failed";
    std::string detail(response.status().message());
    if (response.ok()) {
      const Response::Outcome outcome = response->outcome();
      result = outcome == Response::OUTCOME_CREATED    ? "created"
               : outcome == Response::OUTCOME_REFILLED ? "refilled"
                                                       : "left";
      detail = response->detail();
    } else {
      failure_.Update(response.status());
      ++failures_;
    }
    rows_.push_back(MapOf(
        {StringEntry("name", name), StringEntry("result", result), StringEntry("detail", detail)}));
    if (options_.wants_data()) return absl::OkStatus();
    return options_.output->Text(
        absl::StrCat(Described(name), " ", result, options_.dry_run ? " (dry run)" : "",
                     detail.empty() ? "" : ": ", text::Printable(detail), "\n"));
  }

  absl::Status Finish() {
    const size_t total = rows_.size();
    if (options_.wants_data()) {
      WEFT_RETURN_IF_ERROR(options_.output->Document(ListOf(std::move(rows_))));
    }
    if (failure_.ok()) return absl::OkStatus();
    return {failure_.code(),
            absl::StrCat(failures_, " of ", total, " resources were not restored")};
  }

 private:
  const Options& options_;
  std::vector<Tree> rows_;
  absl::Status failure_;
  size_t failures_ = 0;
};

// Returns a full name, or an empty one for all resources.
absl::StatusOr<std::string> ParseChoice(const std::string& word) {
  if (word.empty()) return "";
  const auto slashes = std::ranges::count(word, '/');
  const ResourceKind& kind = slashes == 0   ? FabricKind()
                             : slashes == 1 ? DomainKind()
                                            : RegionKind();
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseName(kind, word));
  return name.Full();
}

// Returns whether every later call would fail in the same way.
bool EndsRestore(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsUnimplemented(status) || absl::IsCancelled(status);
}

}  // namespace

absl::Status Backup(GatewayClient& gateway, const Options& options) {
  WEFT_RETURN_IF_ERROR(CheckFormat("backup", options));
  if (options.file.empty() || options.file == "-") {
    return absl::InvalidArgumentError("name the file to write: a backup holds secrets");
  }
  CatchInterrupts();
  BackupWriter file;
  WEFT_RETURN_IF_ERROR(file.Open(options.file, options.force));
  Contents contents;
  const auto stream = gateway.Subscribe("StorageService/Backup", v1::BackupRequest());
  stream->set_until(Until::kTimeoutOrInterrupt);
  for (v1::BackupEntry entry; stream->Read(entry);) {
    WEFT_RETURN_IF_ERROR(CheckInterrupt());
    if (entry.has_data() && entry.data().empty()) continue;
    if (!contents.Add(entry)) return absl::InternalError("the gateway sent bytes of no region");
    WEFT_RETURN_IF_ERROR(file.Add(entry));
  }
  WEFT_RETURN_IF_ERROR(stream->Finish());
  WEFT_RETURN_IF_ERROR(file.Finish());
  return ReportBackup(contents, options);
}

absl::Status Restore(GatewayClient& gateway, const Options& options) {
  WEFT_RETURN_IF_ERROR(CheckFormat("restore", options));
  WEFT_ASSIGN_OR_RETURN(const std::string choice, ParseChoice(options.name));
  BackupReader file;
  WEFT_RETURN_IF_ERROR(file.Open(options.file));
  WEFT_ASSIGN_OR_RETURN(Contents contents, ReadContents(file));
  if (!choice.empty()) {
    std::erase_if(contents.items, [&](const Contents::Item& item) {
      return !IsWithin(item.resource.name(), choice) && !IsWithin(choice, item.resource.name());
    });
    if (contents.items.empty() || !IsWithin(contents.items.back().resource.name(), choice)) {
      return absl::NotFoundError("the backup does not hold " + Described(choice));
    }
  }
  std::map<std::string, v1::StoredResource> fabrics;
  std::set<std::string> failed;
  RestoreReport report(options);
  for (const Contents::Item& item : contents.items) {
    const std::string& name = item.resource.name();
    const std::string parent = ParentOf(name);
    if (parent.empty()) fabrics[name] = item.resource;
    Start start;
    *start.mutable_header() = contents.header;
    *start.mutable_resource() = item.resource;
    *start.mutable_fabric() = fabrics[name.substr(0, name.find('/', name.find('/') + 1))];
    if (item.end) *start.mutable_end() = *item.end;
    start.set_chosen(!choice.empty());
    start.set_readmit(!choice.empty() && IsWithin(name, choice));
    start.set_validate_only(options.dry_run);
    const absl::StatusOr<Response> response =
        failed.contains(parent)
            ? absl::FailedPreconditionError(Described(parent) + " was not restored")
            : RestoreItem(gateway, file, item, start);
    if (EndsRestore(response.status())) return response.status();
    if (!response.ok()) failed.insert(name);
    WEFT_RETURN_IF_ERROR(report.Add(name, response));
  }
  return report.Finish();
}

}  // namespace weft::ctl
