#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft {

// A Kubernetes pod. Both parts are empty where there is none, or it is not known.
struct PodName {
  // Reads "NAMESPACE/NAME", and returns nothing if Kubernetes would refuse either part.
  static std::optional<PodName> Parse(std::string_view text);

  bool empty() const { return name.empty(); }
  std::string ToString() const { return name_space + "/" + name; }
  bool operator==(const PodName&) const = default;

  std::string name_space;
  std::string name;
};

}  // namespace weft
