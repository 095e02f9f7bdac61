#include "service/manifest/tree.h"

#include <utility>

#include "absl/strings/str_join.h"

namespace weft::ctl {
namespace {

using Type = Tree::Type;

std::string OneLine(const Tree& tree) {
  if (tree.type == Type::kScalar) return tree.text;
  std::vector<std::string> parts;
  parts.reserve(tree.children.size());
  for (const Tree& child : tree.children) {
    parts.push_back((tree.type == Type::kMap ? child.key + "=" : "") + OneLine(child));
  }
  return absl::StrJoin(parts, ",");
}

}  // namespace

Tree StringEntry(std::string key, std::string value) {
  return {
      .type = Type::kScalar, .key = std::move(key), .text = std::move(value), .is_string = true};
}

Tree LiteralEntry(std::string key, std::string value) {
  return {.type = Type::kScalar, .key = std::move(key), .text = std::move(value)};
}

Tree MapOf(std::vector<Tree> entries) {
  return {.type = Type::kMap, .children = std::move(entries)};
}

Tree ListOf(std::vector<Tree> items) { return {.type = Type::kList, .children = std::move(items)}; }

std::string TextAt(const Tree& tree, std::string_view path) {
  const size_t dot = path.find('.');
  const Tree* child = tree.Find(path.substr(0, dot));
  if (child == nullptr) return "";
  return dot == std::string_view::npos ? OneLine(*child) : TextAt(*child, path.substr(dot + 1));
}

}  // namespace weft::ctl
