// Reads the small YAML files that hold a versioned list of flat entries:
//
//   version: 1
//   users:
//     - name: alice
//       role: admin
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/text/yaml.h"

namespace weft::text {

struct EntryFileFormat {
  std::string list_key;
  std::vector<std::string> entry_keys;  // The first is required, and no two entries share it.
  std::vector<std::string> other_keys;  // These have plain values, and stand beside the list.
};

struct EntryFile {
  YamlNode root;
  std::vector<YamlNode> entries;  // Each maps known keys to text that is not empty.
};

// An empty file has no entries. Errors begin with "FILE:LINE: ".
absl::StatusOr<EntryFile> LoadEntryFile(const std::string& path, const EntryFileFormat& format);

// Returns the text under `key`, or "" if there is none.
std::string TextOf(const YamlNode& map, std::string_view key);

}  // namespace weft::text
