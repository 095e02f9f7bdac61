// Reads what people write and prints what they read: YAML and JSON, sizes, durations, addresses and
// names. It knows nothing of resources.
//
// May use: dataplane/base.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::text {

inline constexpr size_t kYamlBytesMax = 16 << 20;  // This holds after aliases are expanded too.
inline constexpr size_t kYamlNodesMax = 1 << 20;
inline constexpr size_t kYamlDepthMax = 32;

// A value of a YAML or JSON document, with aliases and merge keys (<<) already expanded.
struct YamlNode {
  enum class Type : uint8_t { kNull, kScalar, kList, kMap };

  Type type = Type::kNull;
  int line = 0;                    // Lines count from 1. An entry has its key's line.
  std::string key;                 // Only an entry of a map has a key.
  std::string text;                // A scalar's text is valid UTF-8.
  bool is_string = false;          // A quoted scalar is no number or boolean.
  std::vector<YamlNode> children;  // A list's items or a map's entries, in the order written.

  // Returns the entry of a map with this key, or null.
  const YamlNode* Find(std::string_view wanted) const;
};

// Returns the documents in `content`, without the empty ones. A key that appears twice in one map
// is an error. Errors begin with "FILE:LINE: ".
absl::StatusOr<std::vector<YamlNode>> ParseYaml(std::string_view content, std::string_view file);

// Reads and parses a file, or standard input if `path` is "-".
absl::StatusOr<std::vector<YamlNode>> LoadYamlFile(const std::string& path);

// Returns INVALID_ARGUMENT with the text "FILE:LINE: MESSAGE".
absl::Status ErrorAt(std::string_view file, int line, std::string_view message);

// Reads true, false, yes, no, on or off, in any case.
absl::StatusOr<bool> ParseBool(std::string_view text);

}  // namespace weft::text
