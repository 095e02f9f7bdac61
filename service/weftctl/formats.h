// Prints trees of values as YAML, JSON and tables. Nothing printed can drive a terminal.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "service/manifest/tree.h"

namespace weft::ctl {

enum class Format : uint8_t { kTable, kJson, kYaml, kName };

constexpr bool IsData(Format format) { return format == Format::kJson || format == Format::kYaml; }

// These take kJson or kYaml. A record is one of a series: a line of JSON, or a YAML document with
// its marker.
std::string FormatDocument(const Tree& tree, Format format);
std::string FormatRecord(const Tree& tree, Format format);

struct Column {
  std::string header;
  std::string path;  // This names a field, such as "usage.endpoints".
};

// Aligns rows. It remembers the widths, so that rows that are printed as they come line up too.
class Table {
 public:
  explicit Table(std::vector<Column> columns);
  void Add(const Tree& row);
  // Returns the lines that have not been taken yet, which at first include the header.
  std::string Take();

 private:
  void AddCells(std::vector<std::string> cells);

  std::vector<Column> columns_;
  std::vector<size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

std::string FormatTable(std::vector<Column> columns, std::span<const Tree> rows);

}  // namespace weft::ctl
