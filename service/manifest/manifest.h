#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/manifest/fields.h"
#include "service/manifest/kinds.h"

namespace weft::ctl {

// One resource as a manifest wants it.
struct Declaration {
  bool Knows(const std::string& path) const { return !unknown.contains(path); }
  // What an error about it begins with: "FILE:LINE: region F/D/R: ".
  std::string Context() const { return place + ": " + name.Described() + ": "; }
  Declaration Copy() const;

  ResourceName name;
  MessagePtr resource;  // Its labels and settings.
  std::string file;
  std::string place;        // "FILE:LINE".
  std::string secret_file;  // Where its secret or token is to be read. May be empty.
  bool ephemeral = false;   // A program's own, which only a saved listing would mention.
  absl::Status fault;       // The first thing that is wrong with it.
  // The paths of the settings that the fault leaves in doubt. A misspelt key may stand for any
  // that is not given.
  std::set<std::string> unknown;
};

// Each document is a resource or a list of them. What only the gateway sets is accepted and
// ignored, so that its output can be applied. The result has parents first.
absl::StatusOr<std::vector<Declaration>> ReadManifest(std::span<const Tree> documents,
                                                      const std::string& file);

// The same in the order written, and going on past faults and repeated names. A declaration whose
// name cannot be read has only its fault.
std::vector<Declaration> ReadEachResource(std::span<const Tree> documents, const std::string& file);

absl::Status RepeatedName(const Declaration& again, const Declaration& first);

// Gives a declaration what its `secret_file` holds, or says where that file is named and what is
// wrong with it.
absl::Status SetSecret(Declaration& declaration, const absl::StatusOr<std::string>& content);

}  // namespace weft::ctl
