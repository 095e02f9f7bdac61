#include "service/weftctl/backup_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/quote.h"

namespace weft::ctl {
namespace {

constexpr std::string_view kMagic = "weft backup ";
constexpr std::string_view kFirstLine = "weft backup 1\n";
constexpr uint64_t kMaxPayloadBytes = 4 << 20;

struct FrameHead {
  uint64_t length;
  uint64_t checksum;
};
static_assert(std::endian::native == std::endian::little, "frames are little-endian");

uint64_t Chain(uint64_t earlier, std::string_view payload) {
  return XXH3_64bits_withSeed(payload.data(), payload.size(), earlier);
}

}  // namespace

BackupWriter::~BackupWriter() {
  if (!draft_path_.empty()) unlink(draft_path_.c_str());
}

absl::Status BackupWriter::Open(const std::string& path, bool replace) {
  path_ = path;
  if (struct stat existing{}; lstat(path.c_str(), &existing) == 0) {
    if (!S_ISREG(existing.st_mode)) {
      return absl::InvalidArgumentError(text::Quote(path) + " is not a regular file");
    }
    if (!replace) {
      return absl::AlreadyExistsError(text::Quote(path) + " exists: pass --force to replace it");
    }
  }
  std::string draft = path + ".XXXXXX";
  const int fd = mkostemp(draft.data(), O_CLOEXEC);  // The file gets mode 0600.
  if (fd < 0) return Failure();
  draft_path_ = draft;
  file_.reset(fdopen(fd, "w"));
  return file_ == nullptr ? Failure() : Write(kFirstLine);
}

absl::Status BackupWriter::WriteFrame(std::string_view payload) {
  checksum_ = Chain(checksum_, payload);
  const FrameHead head{payload.size(), checksum_};
  WEFT_RETURN_IF_ERROR(Write({reinterpret_cast<const char*>(&head), sizeof head}));
  return Write(payload);
}

absl::Status BackupWriter::Write(std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() ? absl::OkStatus()
                                                                                 : Failure();
}

absl::Status BackupWriter::Finish() {
  WEFT_RETURN_IF_ERROR(WriteFrame(""));
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0 ||
      std::rename(draft_path_.c_str(), path_.c_str()) != 0) {
    return Failure();
  }
  draft_path_.clear();
  const std::filesystem::path parent = (std::filesystem::path(".") / path_).parent_path();
  const UniqueFd directory(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory.valid() && fsync(directory.get()) == 0 ? absl::OkStatus() : Failure();
}

absl::Status BackupWriter::Failure() const {
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write " + text::Quote(path_));
}

absl::Status BackupReader::Open(const std::string& path) {
  name_ = text::Quote(path);
  struct stat about {};
  if (stat(path.c_str(), &about) != 0) return Unreadable();
  // The file is read twice, since it is checked whole before any of it is used.
  if (!S_ISREG(about.st_mode)) return absl::InvalidArgumentError(name_ + " is not a regular file");
  file_.reset(std::fopen(path.c_str(), "re"));
  if (file_ == nullptr) return Unreadable();
  std::array<char, 32> buffer{};
  const std::string_view line =
      std::fgets(buffer.data(), buffer.size(), file_.get()) == nullptr ? "" : buffer.data();
  if (line == kFirstLine) return absl::OkStatus();
  if (!line.starts_with(kMagic) || !line.ends_with('\n')) {
    return absl::InvalidArgumentError(name_ + " is not a file that `weftctl backup` wrote");
  }
  const std::string_view format = line.substr(kMagic.size(), line.size() - kMagic.size() - 1);
  return absl::InvalidArgumentError(absl::StrCat(
      name_, " has format ", text::Quote(format),
      ", and this release reads format 1: use the weftctl of the release that wrote it"));
}

absl::StatusOr<bool> BackupReader::Next(v1::BackupEntry& entry) {
  const std::string place = absl::StrCat("the part at byte ", position().offset);
  FrameHead head{};
  WEFT_RETURN_IF_ERROR(Read(&head, sizeof head));
  if (head.length > kMaxPayloadBytes) return Damaged(place + " has an impossible length");
  std::string payload(head.length, '\0');
  WEFT_RETURN_IF_ERROR(Read(payload.data(), payload.size()));
  checksum_ = Chain(checksum_, payload);
  if (checksum_ != head.checksum) return Damaged(place + " fails its checksum");
  if (payload.empty()) {
    if (std::fgetc(file_.get()) != EOF) return Damaged("it goes on after its end");
    return false;
  }
  if (!entry.ParseFromString(payload)) return Damaged(place + " is unreadable");
  return true;
}

absl::Status BackupReader::Seek(Position position) {
  checksum_ = position.checksum;
  return fseeko(file_.get(), position.offset, SEEK_SET) == 0 ? absl::OkStatus() : Unreadable();
}

absl::Status BackupReader::Read(void* out, size_t size) {
  if (std::fread(out, 1, size, file_.get()) == size) return absl::OkStatus();
  return std::ferror(file_.get()) != 0 ? Unreadable() : Damaged("it was cut short");
}

absl::Status BackupReader::Damaged(const std::string& detail) const {
  return absl::InvalidArgumentError(absl::StrCat(name_, " is damaged: ", detail));
}

absl::Status BackupReader::Unreadable() const {
  const std::string cause = std::generic_category().message(errno);
  return absl::InvalidArgumentError(absl::StrCat("cannot read ", name_, ": ", cause));
}

}  // namespace weft::ctl
