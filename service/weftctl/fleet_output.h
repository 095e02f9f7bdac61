// Joins the results of several gateways.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "service/weftctl/output.h"

namespace weft::ctl {

// Thread-safe.
class FleetOutput {
 public:
  struct Style {
    Format format = Format::kTable;
    bool is_series = false;  // JSON and YAML are records, not one document.
    bool is_live = false;    // The command may never end, so nothing is held back.
  };

  // Takes the output for one gateway, from one thread.
  class Part : public Output {
   public:
    Part(FleetOutput& whole, std::string gateway) : whole_(whole), gateway_(std::move(gateway)) {}

    absl::Status Text(const std::string& lines) override;
    absl::Status Rows(const std::vector<Column>& columns, std::span<const Tree> rows) override;
    absl::Status MoreRows(const std::vector<Column>& columns, std::span<const Tree> rows) override;
    absl::Status Document(const Tree& tree) override;
    absl::Status Record(const Tree& tree) override;

    // Says how the command ended on this gateway.
    void End(const absl::Status& outcome);

   private:
    friend class FleetOutput;

    Tree Labelled(Tree tree, const char* key) const;

    FleetOutput& whole_;
    const std::string gateway_;
    std::string text_;
    std::vector<Column> columns_;
    std::vector<Tree> rows_;
    std::optional<Tree> document_;
    absl::Status outcome_;
  };

  FleetOutput(Style style, const std::vector<std::string>& gateways);

  // The parts are in the order of `gateways`.
  Part& part(size_t index) { return parts_[index]; }

  // Prints what was held back, once every part has ended.
  absl::Status Finish();

 private:
  absl::Status PrintDocument();
  absl::Status PrintForPeople();
  void ReportFailure(const Part& part);

  const Style style_;
  size_t label_width_ = 0;
  std::vector<Part> parts_;
  std::mutex mutex_;
  StandardOutput out_;
};

}  // namespace weft::ctl
