// Reads the manifests in which operators declare resources, and plans the changes that make a
// gateway match them. weftctl and the reconciler share this folder.
//
// May use: api/proto, dataplane/base, service/resources/model, service/text.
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
  // An error about the declaration begins with this: "FILE:LINE: region F/D/R: ".
  std::string Context() const { return place + ": " + name.Described() + ": "; }
  Declaration Copy() const;

  ResourceName name;
  MessagePtr resource;  // This holds the labels and settings.
  std::string file;
  std::string place;        // "FILE:LINE".
  std::string secret_file;  // The secret or token is read from here, unless this is empty.
  // A program made this resource, so only a saved listing would mention it.
  bool ephemeral = false;
  absl::Status fault;  // This is the first thing that is wrong with the declaration.
  // The paths of the settings that the fault leaves in doubt. A misspelt key may stand for any
  // that is not given.
  std::set<std::string> unknown;
};

// Each document is a resource or a list of them. What only the gateway sets is accepted and
// ignored, so that its output can be applied. The result has parents first.
absl::StatusOr<std::vector<Declaration>> ReadManifest(std::span<const Tree> documents,
                                                      const std::string& file);

// Reads as ReadManifest does, but keeps the order written and goes on past faults and repeated
// names. A declaration whose name cannot be read has only its fault.
std::vector<Declaration> ReadEachResource(std::span<const Tree> documents, const std::string& file);

absl::Status RepeatedName(const Declaration& again, const Declaration& first);

// Gives a declaration what its `secret_file` holds, or says where that file is named and what is
// wrong with it.
absl::Status SetSecret(Declaration& declaration, const absl::StatusOr<std::string>& content);

}  // namespace weft::ctl
