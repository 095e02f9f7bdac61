#include "service/weftctl/output.h"

#include "service/weftctl/console.h"

namespace weft::ctl {

absl::Status StandardOutput::Text(const std::string& lines) { return Print(lines); }

absl::Status StandardOutput::Rows(const std::vector<Column>& columns, std::span<const Tree> rows) {
  return Print(FormatTable(columns, rows));
}

absl::Status StandardOutput::MoreRows(const std::vector<Column>& columns,
                                      std::span<const Tree> rows) {
  if (!growing_) growing_.emplace(columns);
  for (const Tree& row : rows) growing_->Add(row);
  return Print(growing_->Take());
}

absl::Status StandardOutput::Document(const Tree& tree) {
  return Print(FormatDocument(tree, format_));
}

absl::Status StandardOutput::Record(const Tree& tree) { return Print(FormatRecord(tree, format_)); }

}  // namespace weft::ctl
