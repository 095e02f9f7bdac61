#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/map.h"

namespace weft::resources {

using Labels = google::protobuf::Map<std::string, std::string>;

inline constexpr size_t kMaxLabelKeyBytes = 128;

absl::Status CheckLabels(const Labels& labels);

// Conditions that must all hold: "team=ml,tier!=test,owner,!retired". Empty matches all.
class LabelFilter {
 public:
  static absl::StatusOr<LabelFilter> Parse(const std::string& filter);

  bool Matches(const Labels& labels) const;

 private:
  struct Condition {
    std::string key;
    std::optional<std::string> value;  // Without one, any value will do.
    bool negated = false;
  };

  std::vector<Condition> conditions_;
};

}  // namespace weft::resources
