#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/manifest/fields.h"
#include "service/manifest/kinds.h"

namespace weft::ctl {

// One resource as a manifest wants it.
struct Declaration {
  Name name;
  MessagePtr resource;      // Its labels and settings.
  std::string place;        // "FILE:LINE".
  std::string secret_file;  // Where its secret or token is to be read. May be empty.
  bool ephemeral = false;   // A program's own, which only a saved listing would mention.
};

// Each document is a resource or a list of them. What only the gateway sets is accepted and
// ignored, so that its output can be applied. The result has parents first.
absl::StatusOr<std::vector<Declaration>> ReadManifest(std::span<const Tree> documents,
                                                      const std::string& file);

// Gives a declaration what its `secret_file` holds, or says where that file is named and what is
// wrong with it.
absl::Status SetSecret(Declaration& declaration, const absl::StatusOr<std::string>& content);

}  // namespace weft::ctl
