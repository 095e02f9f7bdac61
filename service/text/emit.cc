#include "service/text/emit.h"

#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

using Json = nlohmann::ordered_json;

Json ToJson(const YamlNode& node) {
  if (node.type == YamlNode::Type::kScalar) {
    // A size such as 1GiB needs no quotes in YAML, but is no JSON literal.
    return node.is_string || !Json::accept(node.text) ? Json(node.text) : Json::parse(node.text);
  }
  Json json = node.type == YamlNode::Type::kMap ? Json::object() : Json::array();
  for (const YamlNode& child : node.children) {
    (json.is_object() ? json[child.key] : json.emplace_back()) = ToJson(child);
  }
  return json;
}

// Scripts see every control or invisible character as \uXXXX. The library has short forms for five
// of them, and does not escape those above U+001F.
std::string DumpJson(const Json& json, int indent, const char* line_break) {
  const std::string dumped = absl::StrReplaceAll(
      json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace),
      {{R"(\\)", R"(\\)"},
       {R"(\b)", R"(\u0008)"},
       {R"(\t)", R"(\u0009)"},
       {R"(\n)", R"(\u000a)"},
       {R"(\f)", R"(\u000c)"},
       {R"(\r)", R"(\u000d)"},
       {"\x7f", R"(\u007f)"}});
  std::string out;
  for (const absl::string_view line : absl::StrSplit(dumped, '\n')) {
    out.append(out.empty() ? "" : line_break).append(Printable({line.data(), line.size()}));
  }
  return out;
}

// yaml-cpp's own quoting leaves yes and 1e3 bare, which other readers take for a boolean and a
// number, and it replaces noncharacters such as U+FFFF. So all but plain words are JSON strings.
std::string YamlString(const std::string& value) {
  const bool is_keyword =
      ParseBool(value).ok() || absl::EqualsIgnoreCase(value, "null") || value.size() == 1;
  const bool is_word =
      absl::ascii_isalpha(value[0]) && std::ranges::all_of(value, [](char c) {
        return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/' || c == ',';
      });
  return is_word && !is_keyword ? value : DumpJson(value, 0, "");
}

// In spite of its name, WriteIntegralType is the emitter's way to write any scalar as it is.
void Emit(const YamlNode& node, YAML::Emitter& emitter) {
  if (node.type == YamlNode::Type::kScalar) {
    emitter.WriteIntegralType(node.is_string ? YamlString(node.text) : node.text);
    return;
  }
  const bool is_map = node.type == YamlNode::Type::kMap;
  if (node.children.empty()) emitter << YAML::Flow;
  emitter << (is_map ? YAML::BeginMap : YAML::BeginSeq);
  for (const YamlNode& child : node.children) {
    if (is_map) emitter.WriteIntegralType(YamlString(child.key));
    Emit(child, emitter);
  }
  emitter << (is_map ? YAML::EndMap : YAML::EndSeq);
}

}  // namespace

std::string EmitIndentedJson(const YamlNode& tree) {
  return DumpJson(ToJson(tree), 2, "\n") + "\n";
}

std::string EmitJsonLine(const YamlNode& tree) { return DumpJson(ToJson(tree), 0, "") + "\n"; }

std::string EmitYaml(const YamlNode& tree) {
  YAML::Emitter emitter;
  Emit(tree, emitter);
  return std::string(emitter.c_str()) + "\n";
}

}  // namespace weft::text
