#include "service/reconciler/applied_file.h"

#include <fcntl.h>
#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unique_fd.h"
#include "service/manifest/new_file.h"
#include "service/text/emit.h"
#include "service/text/quote.h"

namespace weft::reconciler {
namespace {

using google::protobuf::util::TimeUtil;

ctl::Tree SourcesEntry(const Sources& sources) {
  ctl::Tree list = ctl::ListOf({});
  list.key = "sources";
  for (const auto& [name, source] : sources) {
    list.children.push_back(
        ctl::MapOf({ctl::StringEntry("name", name), ctl::StringEntry("file", source.file),
                    ctl::StringEntry("secret_file", source.secret_file)}));
  }
  return list;
}

// A file need not list its sources.
Sources ReadSources(const ctl::Tree& header) {
  Sources sources;
  const ctl::Tree* list = header.Find("sources");
  if (list == nullptr) return sources;
  for (const ctl::Tree& each : list->children) {
    sources[ctl::TextAt(each, "name")] = {ctl::TextAt(each, "file"),
                                          ctl::TextAt(each, "secret_file")};
  }
  return sources;
}

}  // namespace

absl::StatusOr<AppliedFile::Content> AppliedFile::Load() const {
  if (access(path_.c_str(), F_OK) != 0 && errno == ENOENT) return absl::NotFoundError("");
  const auto unusable = [this](const char* why) {
    return absl::DataLossError(absl::StrCat(text::Printable(path_.string()), " ", why));
  };
  const absl::StatusOr<std::vector<ctl::Tree>> documents = text::LoadYamlFile(path_);
  if (!documents.ok() || documents->empty()) return unusable("is unreadable");
  const ctl::Tree& header = documents->front();
  if (ctl::TextAt(header, "version") != absl::StrCat(kFormat)) {
    return unusable("has a format that this gateway does not know");
  }
  google::protobuf::Timestamp time;
  auto declarations = ctl::ReadManifest(std::span(*documents).subspan(1), path_);
  if (!declarations.ok() || !TimeUtil::FromString(ctl::TextAt(header, "time"), &time)) {
    return unusable("is unreadable");
  }
  Revisions fabrics = SplitByFabric(*std::move(declarations));
  // What is missing from a file that was cut short would otherwise be deleted.
  if (Join(fabrics).digest() != ctl::TextAt(header, "digest")) return unusable("is damaged");
  return Content{std::move(fabrics), time, ReadSources(header)};
}

absl::Status AppliedFile::Save(const Revision& applied, const google::protobuf::Timestamp& time,
                               const Sources& sources) const {
  const ctl::Tree header =
      ctl::MapOf({ctl::LiteralEntry("version", absl::StrCat(kFormat)),
                  ctl::StringEntry("digest", applied.digest()),
                  ctl::StringEntry("time", TimeUtil::ToString(time)), SourcesEntry(sources)});
  const std::string draft = path_.string() + ".new";
  unlink(draft.c_str());
  WEFT_RETURN_IF_ERROR(ctl::ReplaceFile(path_, draft, text::EmitYaml(header) + applied.text()));
  // If this fails, a power cut may bring back the former file, which was good too.
  const UniqueFd directory(open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.valid()) fsync(directory.get());
  return absl::OkStatus();
}

}  // namespace weft::reconciler
