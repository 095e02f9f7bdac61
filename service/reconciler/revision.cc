#include "service/reconciler/revision.h"

#include <fcntl.h>
#include <google/protobuf/util/time_util.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "dataplane/base/unique_fd.h"
#include "service/manifest/new_file.h"
#include "service/manifest/plan.h"
#include "service/text/quote.h"

namespace weft::reconciler {

using google::protobuf::util::TimeUtil;

Revision::Revision(std::vector<ctl::Declaration> declarations)
    : declarations_(std::move(declarations)) {
  std::ranges::sort(declarations_, {}, [](const ctl::Declaration& each) {
    return std::tie(each.name.kind->depth, each.name.kind->type, each.name.ids);
  });
  std::vector<ctl::Tree> trees;
  std::string without_secrets;
  for (ctl::Declaration& each : declarations_) {
    const std::string& name = *names_.insert(each.name.Full()).first;
    ctl::SetString(*each.resource, "name", name);
    trees.push_back(ctl::ResourceTree(*each.name.kind, *each.resource, ctl::Style::kData));
    absl::StrAppend(&without_secrets, name, "\n");
    for (const auto& [path, value] : ctl::Flatten(*each.name.kind, *each.resource)) {
      absl::StrAppend(&without_secrets, " ", path, " ", value.size(), " ", value, "\n");
    }
  }
  const uint64_t hash = XXH3_64bits(without_secrets.data(), without_secrets.size());
  digest_ = absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
  text_ = ctl::FormatRecord(ctl::ListOf(std::move(trees)), ctl::Format::kYaml);
}

AppliedFile::AppliedFile(std::filesystem::path path)
    : path_(std::move(path)), draft_(path_.string() + ".new") {}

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
  Revision revision(*std::move(declarations));
  // What is missing from a file that was cut short would otherwise be deleted.
  if (revision.digest() != ctl::TextAt(header, "digest")) return unusable("is damaged");
  return Content{std::move(revision), time};
}

absl::Status AppliedFile::WriteDraft(const Revision& revision,
                                     const google::protobuf::Timestamp& time) const {
  const ctl::Tree header = ctl::MapOf({ctl::LiteralEntry("version", absl::StrCat(kFormat)),
                                       ctl::StringEntry("digest", revision.digest()),
                                       ctl::StringEntry("time", TimeUtil::ToString(time))});
  DiscardDraft();
  return ctl::WriteNewFile(draft_,
                           ctl::FormatDocument(header, ctl::Format::kYaml) + revision.text());
}

absl::Status AppliedFile::PublishDraft() const {
  if (rename(draft_.c_str(), path_.c_str()) != 0) {
    const int error = errno;
    return absl::ErrnoToStatus(error, "cannot replace " + text::Quote(path_.string()));
  }
  // If this fails, a power cut may bring back the former file, which was good too.
  const UniqueFd directory(open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.valid()) fsync(directory.get());
  return absl::OkStatus();
}

void AppliedFile::DiscardDraft() const { unlink(draft_.c_str()); }

}  // namespace weft::reconciler
