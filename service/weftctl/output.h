// Where a command puts its results. They keep their structure, so that those of several gateways
// can be joined.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/weftctl/formats.h"

namespace weft::ctl {

class Output {
 public:
  virtual ~Output() = default;

  // These are for people: whole lines, a whole table, and the next rows of a table that grows.
  virtual absl::Status Text(const std::string& lines) = 0;
  virtual absl::Status Rows(const std::vector<Column>& columns, std::span<const Tree> rows) = 0;
  virtual absl::Status MoreRows(const std::vector<Column>& columns, std::span<const Tree> rows) = 0;

  // These are for programs: the one result, or one of a series.
  virtual absl::Status Document(const Tree& tree) = 0;
  virtual absl::Status Record(const Tree& tree) = 0;
};

// Prints each result at once.
class StandardOutput : public Output {
 public:
  explicit StandardOutput(Format format) : format_(format) {}

  absl::Status Text(const std::string& lines) override;
  absl::Status Rows(const std::vector<Column>& columns, std::span<const Tree> rows) override;
  absl::Status MoreRows(const std::vector<Column>& columns, std::span<const Tree> rows) override;
  absl::Status Document(const Tree& tree) override;
  absl::Status Record(const Tree& tree) override;

 private:
  Format format_;
  std::optional<Table> growing_;
};

}  // namespace weft::ctl
