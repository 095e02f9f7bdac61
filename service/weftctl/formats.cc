#include "service/weftctl/formats.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "service/text/emit.h"
#include "service/text/quote.h"

namespace weft::ctl {

std::string FormatDocument(const Tree& tree, Format format) {
  return format == Format::kJson ? text::EmitIndentedJson(tree) : text::EmitYaml(tree);
}

std::string FormatRecord(const Tree& tree, Format format) {
  return format == Format::kJson ? text::EmitJsonLine(tree) : "---\n" + text::EmitYaml(tree);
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
