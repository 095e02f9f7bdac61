// Resource names: "fabrics/F/domains/D/endpoints/E" and its relatives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/model/resource_types.h"

namespace weft::resources {

enum class Kind : uint8_t { kFabric, kDomain, kEndpoint, kRegion, kTransfer };
inline constexpr size_t kKindCount = 5;

// "fabric", "domain" and so on.
std::string KindName(Kind kind);
// Do not ask this of a fabric, which has no parent.
constexpr Kind ParentKind(Kind kind) {
  return kind == Kind::kDomain ? Kind::kFabric : Kind::kDomain;
}

// Here and below, errors begin with `field`.
absl::Status CheckId(std::string_view field, std::string_view id);
absl::Status CheckName(std::string_view field, Kind kind, std::string_view name);
// The kind of a well-formed name.
absl::StatusOr<Kind> KindOfName(std::string_view name);

std::string ChildName(std::string_view parent, Kind kind, std::string_view id);
std::string DomainName(std::string_view fabric, std::string_view domain);
std::string FullName(Kind kind, const ShortName& name);

// These take well-formed names.
std::string_view ParentName(std::string_view name);  // Empty for a fabric.
ShortName Shorten(std::string_view name);            // Ids that it lacks are empty.
std::string Describe(std::string_view name);         // "region F/D/R".

// 16 hexadecimal digits.
std::string HexId(uint64_t value);

// The number by which addresses and the dataplane know the fabric "F".
FabricId FabricIdOf(std::string_view fabric);

// Reads "F/D/ID".
absl::StatusOr<ShortName> ParseShortName(std::string_view field, std::string_view text);

// "F/D/R" or "HOST:PORT/F/D/R".
struct RegionLocation {
  std::string gateway;  // Empty for this one.
  ShortName region;
};
absl::StatusOr<RegionLocation> ParseRegionLocation(std::string_view field, std::string_view text);

// A name in which any id may be "-", which matches all.
class NamePattern {
 public:
  static absl::StatusOr<NamePattern> Parse(std::string_view field, Kind kind,
                                           std::string_view text);
  // All of `kind` under the pattern `parent`.
  static absl::StatusOr<NamePattern> ForChildren(Kind kind, std::string_view parent);

  // `name` is a well-formed name of the same kind.
  bool Matches(std::string_view name) const;
  // What every match starts with.
  const std::string& prefix() const { return prefix_; }
  // The innermost ancestor that it names with no wildcard, or nothing.
  std::string_view fixed_ancestor() const;

 private:
  std::vector<std::string> segments_;
  std::string prefix_;
};

// A page token is the last name returned, tied to the query so that it continues no other.
std::string MakePageToken(std::string_view query, std::string_view last_name);
// The name to continue after; empty for an empty token.
absl::StatusOr<std::string> ReadPageToken(std::string_view query, std::string_view token);
// Returns how many resources a page may hold, with the default and the limit applied.
absl::StatusOr<size_t> ReadPageSize(int32_t page_size);

}  // namespace weft::resources
