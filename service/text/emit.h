// Writes trees of values as JSON and YAML. Nothing that is written can drive a terminal.
#pragma once

#include <string>

#include "service/text/yaml.h"

namespace weft::text {

// Each returns one document that ends in a newline.
std::string EmitIndentedJson(const YamlNode& tree);
std::string EmitJsonLine(const YamlNode& tree);
std::string EmitYaml(const YamlNode& tree);

}  // namespace weft::text
