// Prints trees of values as YAML, JSON and tables. Nothing printed can drive a terminal.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "service/manifest/kinds.h"
#include "service/text/yaml.h"

namespace weft::ctl {

using Tree = text::YamlNode;

enum class Format : uint8_t { kTable, kJson, kYaml, kName };

constexpr bool IsData(Format format) { return format == Format::kJson || format == Format::kYaml; }

Tree StringEntry(std::string key, std::string value);
// `value` is a number or a boolean.
Tree LiteralEntry(std::string key, std::string value);
Tree MapOf(std::vector<Tree> entries);
Tree ListOf(std::vector<Tree> items);

// The value at a path such as "quota.max_endpoints", on one line. Empty if there is none.
std::string TextAt(const Tree& tree, std::string_view path);

// For kJson and kYaml: one document.
std::string FormatDocument(const Tree& tree, Format format);
// For kJson and kYaml: one of a series, as a line of JSON or a YAML document with its marker.
std::string FormatRecord(const Tree& tree, Format format);

// Aligns rows. It remembers the widths, so that rows that are printed as they come line up too.
class Table {
 public:
  explicit Table(std::vector<Column> columns);
  void Add(const Tree& row);
  // What has not been taken yet, which at first includes the header.
  std::string Take();

 private:
  void AddCells(std::vector<std::string> cells);

  std::vector<Column> columns_;
  std::vector<size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

std::string FormatTable(std::vector<Column> columns, std::span<const Tree> rows);

}  // namespace weft::ctl
