// A set of declarations with their secrets: one fabric's, or all that a gateway has applied.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/manifest/manifest.h"

namespace weft::reconciler {

// The order of declarations, their spelling and their division into files make no difference to its
// digest and text.
class Revision {
 public:
  // No two declarations have the same name.
  explicit Revision(std::vector<ctl::Declaration> declarations);

  // Parents come before their children.
  const std::vector<ctl::Declaration>& declarations() const { return declarations_; }
  // Returns null if the name is not declared.
  const ctl::Declaration* Find(const std::string& full_name) const;
  bool Declares(const std::string& full_name) const { return Find(full_name) != nullptr; }
  // Returns the fault of the first declaration that has one.
  const absl::Status& fault() const { return fault_; }
  // The digest covers no secret, since whoever sees it could test guesses against it.
  const std::string& digest() const { return digest_; }
  // Returns a manifest that declares the same resources, with their secrets.
  const std::string& text() const { return text_; }

  // Two revisions also differ if their declarations have other places or faults.
  bool operator==(const Revision& other) const;

 private:
  std::vector<ctl::Declaration> declarations_;
  std::map<std::string, size_t> indexes_;  // The key is the full name.
  absl::Status fault_;
  std::string digest_;
  std::string text_;
};

using RevisionPtr = std::shared_ptr<const Revision>;
// The key is the fabric's id.
using Revisions = std::map<std::string, RevisionPtr>;

Revisions SplitByFabric(std::vector<ctl::Declaration> declarations);
Revision Join(const Revisions& revisions);

// Where a resource was last declared, which still holds once that file can no longer be read.
struct Source {
  std::string file;  // This is empty if it is not known.
  std::string secret_file;

  bool operator==(const Source&) const = default;
};
// The key is the resource's full name.
using Sources = std::map<std::string, Source>;

}  // namespace weft::reconciler
