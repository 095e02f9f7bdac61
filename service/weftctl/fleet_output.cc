#include "service/weftctl/fleet_output.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/text/quote.h"
#include "service/weftctl/console.h"

namespace weft::ctl {
namespace {

Tree ErrorTree(const absl::Status& status) {
  Tree error = MapOf({StringEntry("code", absl::StatusCodeToString(status.code())),
                      StringEntry("message", absl::StrCat(status.message()))});
  error.key = "error";
  return error;
}

}  // namespace

Tree FleetOutput::Part::Labelled(Tree tree, const char* key) const {
  tree.key = key;
  return MapOf({StringEntry("gateway", gateway_), std::move(tree)});
}

absl::Status FleetOutput::Part::Text(const std::string& lines) {
  for (const absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    absl::StrAppendFormat(&text_, "%-*s  %s\n", whole_.label_width_, gateway_, line);
  }
  if (!whole_.style_.is_live) return absl::OkStatus();
  const std::lock_guard lock(whole_.mutex_);
  return whole_.out_.Text(std::exchange(text_, ""));
}

absl::Status FleetOutput::Part::Rows(const std::vector<Column>& columns,
                                     std::span<const Tree> rows) {
  // The header is padded, so that a table that grows has its first column's width from the start.
  columns_ = {{absl::StrFormat("%-*s", whole_.label_width_, "GATEWAY"), "gateway"}};
  for (const Column& column : columns) columns_.push_back({column.header, "row." + column.path});
  for (const Tree& row : rows) rows_.push_back(Labelled(row, "row"));
  if (!whole_.style_.is_live) return absl::OkStatus();
  const std::lock_guard lock(whole_.mutex_);
  return whole_.out_.MoreRows(columns_, std::exchange(rows_, {}));
}

absl::Status FleetOutput::Part::MoreRows(const std::vector<Column>& columns,
                                         std::span<const Tree> rows) {
  return Rows(columns, rows);
}

absl::Status FleetOutput::Part::Document(const Tree& tree) {
  document_ = tree;
  return absl::OkStatus();
}

absl::Status FleetOutput::Part::Record(const Tree& tree) {
  const std::lock_guard lock(whole_.mutex_);
  return whole_.out_.Record(Labelled(tree, "result"));
}

void FleetOutput::Part::End(const absl::Status& outcome) {
  outcome_ = outcome;
  if (whole_.style_.is_live) whole_.ReportFailure(*this);
}

FleetOutput::FleetOutput(Style style, const std::vector<std::string>& gateways)
    : style_(style), out_(style.format) {
  parts_.reserve(gateways.size());
  for (const std::string& gateway : gateways) {
    parts_.emplace_back(*this, gateway);
    label_width_ = std::max(label_width_, gateway.size());
  }
}

absl::Status FleetOutput::Finish() {
  if (style_.is_live) return absl::OkStatus();
  absl::Status status;
  if (!IsData(style_.format)) {
    status = PrintForPeople();
  } else if (!style_.is_series) {
    status = PrintDocument();
  }
  for (const Part& part : parts_) ReportFailure(part);
  return status;
}

absl::Status FleetOutput::PrintDocument() {
  std::vector<Tree> entries;
  for (Part& part : parts_) {
    Tree& entry =
        entries.emplace_back(part.document_ ? part.Labelled(*std::move(part.document_), "result")
                                            : MapOf({StringEntry("gateway", part.gateway_)}));
    if (!part.outcome_.ok()) entry.children.push_back(ErrorTree(part.outcome_));
  }
  return out_.Document(ListOf(std::move(entries)));
}

absl::Status FleetOutput::PrintForPeople() {
  std::vector<Column> columns;
  std::vector<Tree> rows;
  std::string text;
  for (Part& part : parts_) {
    if (columns.empty()) columns = part.columns_;
    std::ranges::move(part.rows_, std::back_inserter(rows));
    text += part.text_;
  }
  if (columns.empty()) return out_.Text(text);
  WEFT_RETURN_IF_ERROR(out_.Rows(columns, rows));
  return out_.Text(text.empty() ? "" : "\n" + text);
}

void FleetOutput::ReportFailure(const Part& part) {
  if (part.outcome_.ok()) return;
  const std::lock_guard lock(mutex_);
  if (style_.is_series && IsData(style_.format)) {
    // The line below, and the exit code, tell of the failure even if this cannot be written.
    out_.Record(part.Labelled(ErrorTree(part.outcome_), "error")).IgnoreError();
  }
  Tell(absl::StrCat("weftctl: ", part.gateway_, ": ",
                    text::Printable(absl::StrCat(part.outcome_.message())), "\n"));
}

}  // namespace weft::ctl
