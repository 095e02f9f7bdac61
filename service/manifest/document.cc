#include "service/manifest/document.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "service/text/quote.h"

namespace weft::ctl {
namespace {

using Type = Tree::Type;

// Valid in JSON and YAML alike. The libraries' emitters would pass characters that Printable hides.
std::string Quoted(const std::string& value) {
  std::string escaped;
  for (const char c : value) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&escaped, "\\u%04x", c);
    } else {
      if (c == '"' || c == '\\') escaped += '\\';
      escaped += c;
    }
  }
  return "\"" + text::Printable(escaped) + "\"";
}

// Plain only if no YAML reader would take it for anything but a string.
std::string YamlString(const std::string& value) {
  const std::string lower = absl::AsciiStrToLower(value);
  const bool is_keyword = text::ParseBool(value).ok() || lower == "null" || value.size() == 1;
  const bool is_word =
      absl::ascii_isalpha(value[0]) && std::ranges::all_of(value, [](char c) {
        return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/' || c == ',';
      });
  return is_word && !is_keyword ? value : Quoted(value);
}

// `newline` is what starts a line at this depth, or empty to keep to one line.
std::string Json(const Tree& tree, const std::string& newline) {
  if (tree.type == Type::kScalar) return tree.is_string ? Quoted(tree.text) : tree.text;
  const bool is_map = tree.type == Type::kMap;
  const std::string inner = newline.empty() ? "" : newline + "  ";
  std::string out = is_map ? "{" : "[";
  for (const Tree& child : tree.children) {
    absl::StrAppend(&out, out.size() > 1 ? "," : "", inner, is_map ? Quoted(child.key) + ": " : "",
                    Json(child, inner));
  }
  return out + (tree.children.empty() ? "" : newline) + (is_map ? "}" : "]");
}

std::string Yaml(const Tree& tree, const std::string& newline) {
  if (tree.is_string) return YamlString(tree.text);
  if (tree.children.empty()) return Json(tree, "");
  const std::string inner = newline + "  ";
  std::string out;
  for (const Tree& child : tree.children) {
    if (!out.empty()) out += newline;
    if (tree.type == Type::kList) {
      out += "- ";
    } else {
      absl::StrAppend(&out, YamlString(child.key), ":", child.children.empty() ? " " : inner);
    }
    out += Yaml(child, inner);
  }
  return out;
}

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

std::string FormatDocument(const Tree& tree, Format format) {
  return (format == Format::kJson ? Json(tree, "\n") : Yaml(tree, "\n")) + "\n";
}

std::string FormatRecord(const Tree& tree, Format format) {
  return format == Format::kJson ? Json(tree, "") + "\n" : "---\n" + FormatDocument(tree, format);
}

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)), widths_(columns_.size()) {
  std::vector<std::string> cells(columns_.size());
  std::ranges::transform(columns_, cells.begin(), &Column::header);
  AddCells(std::move(cells));
}

void Table::Add(const Tree& row) {
  std::vector<std::string> cells;
  for (const Column& column : columns_) {
    const std::string cell = TextAt(row, column.path);
    cells.push_back(cell.empty() ? "-" : text::Printable(cell));
  }
  AddCells(std::move(cells));
}

void Table::AddCells(std::vector<std::string> cells) {
  for (size_t i = 0; i < cells.size(); ++i) widths_[i] = std::max(widths_[i], cells[i].size());
  rows_.push_back(std::move(cells));
}

std::string Table::Take() {
  std::string out;
  for (const std::vector<std::string>& cells : rows_) {
    for (size_t i = 0; i + 1 < cells.size(); ++i) {
      absl::StrAppendFormat(&out, "%-*s  ", widths_[i], cells[i]);
    }
    absl::StrAppend(&out, cells.back(), "\n");
  }
  rows_.clear();
  return out;
}

std::string FormatTable(std::vector<Column> columns, std::span<const Tree> rows) {
  Table table(std::move(columns));
  for (const Tree& row : rows) table.Add(row);
  return table.Take();
}

}  // namespace weft::ctl
