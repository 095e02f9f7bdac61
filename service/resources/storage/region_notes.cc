#include "service/resources/storage/region_notes.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <unistd.h>
#include <xxhash.h>

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "dataplane/base/bytes.h"
#include "dataplane/base/unique_fd.h"
#include "service/resources/model/names.h"
#include "service/text/small_file.h"

namespace weft::resources {
namespace {

constexpr std::string_view kPrefix = "note-of-";
constexpr size_t kMaxNoteBytes = 128 * kKiB;

// A note is this line, and then a RegionNote.
std::string HeadingOf(std::string_view body) {
  return "weft region note 1 " + HexId(XXH3_64bits(body.data(), body.size())) + "\n";
}

}  // namespace

Tenant Tenant::Of(const v1::Fabric& fabric) {
  if (fabric.secret().empty()) return {fabric.uid(), ""};
  const std::string text = "weft tenant " + fabric.name() + " " + fabric.secret();
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return {fabric.uid(), digest};
}

std::string RegionNotes::PathOf(const std::string& file) const {
  return directory_ + "/" + std::string(kPrefix) + file;
}

std::optional<v1::RegionNote> RegionNotes::Read(const std::string& file) const {
  const absl::StatusOr<std::string> content = text::ReadSmallFile(PathOf(file), kMaxNoteBytes);
  if (!content.ok()) return std::nullopt;
  const std::string body = content->substr(content->find('\n') + 1);
  v1::RegionNote note;
  if (!content->starts_with(HeadingOf(body)) || !note.ParseFromString(body) ||
      !CheckName("name", Kind::kRegion, note.region().name()).ok()) {
    return std::nullopt;
  }
  return note;
}

absl::Status RegionNotes::Write(const std::string& file, const v1::RegionNote& note) const {
  const std::string body = note.SerializeAsString();
  const std::string content = HeadingOf(body) + body;
  if (Replace(PathOf(file), content).ok()) return absl::OkStatus();
  Remove(file);  // On a full file system, this also makes the room.
  return Replace(PathOf(file), content);
}

absl::Status RegionNotes::Replace(const std::string& path, const std::string& content) const {
  const std::string next = path + ".next";
  const UniqueFd out(
      open(next.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (out.valid()) errno = ENOSPC;  // A short write sets none.
  if (!out.valid() || write(out.get(), content.data(), content.size()) != std::ssize(content) ||
      (sync_ && fdatasync(out.get()) != 0) || std::rename(next.c_str(), path.c_str()) != 0) {
    const int error = errno;
    unlink(next.c_str());
    return absl::ErrnoToStatus(error, "writing " + path);
  }
  if (!sync_) return absl::OkStatus();
  const UniqueFd directory(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.valid() && fsync(directory.get()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "syncing " + directory_);
}

void RegionNotes::Remove(const std::string& file) const { unlink(PathOf(file).c_str()); }

void RegionNotes::RemoveStrays(const std::string& region_dir) const {
  // Notes that are kept elsewhere may be of another region directory, which can come back.
  if (directory_ != region_dir) return;
  std::error_code error;
  for (std::filesystem::directory_iterator note(directory_, error), end; !error && note != end;
       note.increment(error)) {
    const std::string name = note->path().filename();
    if (!name.starts_with(kPrefix)) continue;
    const std::string file = region_dir + "/" + name.substr(kPrefix.size());
    if (access(file.c_str(), F_OK) != 0 && errno == ENOENT) unlink(note->path().c_str());
  }
}

}  // namespace weft::resources
