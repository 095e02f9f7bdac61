// One whole set of manifests with its secrets, and the file that keeps the last good one.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/timestamp.pb.h"
#include "service/manifest/manifest.h"

namespace weft::reconciler {

// The order of declarations, their spelling and their division into files make no difference to it.
class Revision {
 public:
  // No two declarations have the same name.
  explicit Revision(std::vector<ctl::Declaration> declarations);

  // Parents first.
  const std::vector<ctl::Declaration>& declarations() const { return declarations_; }
  bool Declares(const std::string& full_name) const { return names_.contains(full_name); }
  // Covers no secret, since whoever sees it could test guesses against it.
  const std::string& digest() const { return digest_; }
  // A manifest that declares the same, with the secrets in it.
  const std::string& text() const { return text_; }

 private:
  std::vector<ctl::Declaration> declarations_;
  std::set<std::string> names_;
  std::string digest_;
  std::string text_;
};

// Lets a gateway that starts beside bad manifests go on repairing drift from the last good ones.
class AppliedFile {
 public:
  static constexpr int kFormat = 1;

  struct Content {
    Revision revision;
    google::protobuf::Timestamp time;
  };

  explicit AppliedFile(std::filesystem::path path);

  // NOT_FOUND if there is none. No error quotes the file.
  absl::StatusOr<Content> Load() const;

  // Saving has two steps, so that a full disk is found before any resource changes.
  absl::Status WriteDraft(const Revision& revision, const google::protobuf::Timestamp& time) const;
  absl::Status PublishDraft() const;
  void DiscardDraft() const;

 private:
  const std::filesystem::path path_;
  const std::string draft_;
};

}  // namespace weft::reconciler
