// Builds and reads the trees of values that manifests are parsed into and output is made from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "service/text/yaml.h"

namespace weft::ctl {

using Tree = text::YamlNode;

Tree StringEntry(std::string key, std::string value);
// `value` is a number or a boolean, and is printed without quotes.
Tree LiteralEntry(std::string key, std::string value);
Tree MapOf(std::vector<Tree> entries);
Tree ListOf(std::vector<Tree> items);

// Returns the value at a path such as "quota.max_endpoints" on one line, or "" if there is none.
std::string TextAt(const Tree& tree, std::string_view path);

}  // namespace weft::ctl
