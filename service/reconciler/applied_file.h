// The file that keeps each fabric's last good declarations, and where each resource is declared.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "google/protobuf/timestamp.pb.h"
#include "service/reconciler/revision.h"

namespace weft::reconciler {

// Lets a gateway that starts beside bad manifests go on as it would have without the restart.
class AppliedFile {
 public:
  static constexpr int kFormat = 1;

  struct Content {
    Revisions fabrics;
    google::protobuf::Timestamp time;
    Sources sources;
  };

  explicit AppliedFile(std::filesystem::path path) : path_(std::move(path)) {}

  // Fails with NOT_FOUND if there is no file. No error quotes the content.
  absl::StatusOr<Content> Load() const;
  // Replaces the whole file, or leaves it as it was.
  absl::Status Save(const Revision& applied, const google::protobuf::Timestamp& time,
                    const Sources& sources) const;

 private:
  const std::filesystem::path path_;
};

}  // namespace weft::reconciler
