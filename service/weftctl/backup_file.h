// A backup file is a line that names its format, and then frames. A frame is a BackupEntry after
// its length and a checksum that also covers all earlier frames. An empty frame ends the file.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/v1/storage.pb.h"

namespace weft::ctl {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

// Nothing appears at the path before Finish has succeeded.
class BackupWriter {
 public:
  BackupWriter() = default;
  BackupWriter(const BackupWriter&) = delete;
  BackupWriter& operator=(const BackupWriter&) = delete;
  ~BackupWriter();

  absl::Status Open(const std::string& path, bool replace);
  absl::Status Add(const v1::BackupEntry& entry) { return WriteFrame(entry.SerializeAsString()); }
  absl::Status Finish();

 private:
  absl::Status WriteFrame(std::string_view payload);
  absl::Status Write(std::string_view bytes);
  absl::Status Failure() const;

  std::string path_;
  std::string draft_path_;
  File file_;
  uint64_t checksum_ = 0;
};

// Its errors for a file that is damaged, cut short or no backup are INVALID_ARGUMENT.
class BackupReader {
 public:
  struct Position {
    int64_t offset = 0;
    uint64_t checksum = 0;
  };

  absl::Status Open(const std::string& path);
  // Returns false at the end of the file.
  absl::StatusOr<bool> Next(v1::BackupEntry& entry);

  Position position() const { return {ftello(file_.get()), checksum_}; }
  absl::Status Seek(Position position);
  absl::Status Damaged(const std::string& detail) const;

 private:
  absl::Status Read(void* out, size_t size);
  absl::Status Unreadable() const;

  std::string name_;
  File file_;
  uint64_t checksum_ = 0;
};

}  // namespace weft::ctl
