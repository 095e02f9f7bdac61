// Describes each kind of resource beyond its protobuf message, and parses the names of resources.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::ctl {

// A field that an operator sets, by flag or in a manifest. Labels are common to all kinds.
struct Setting {
  std::string path;
  std::string flag;
  std::string value_name;  // Help shows this for the value. It is empty for a switch.
  std::string help;
  bool immutable = false;
};

struct ResourceKind {
  std::string singular;  // "region"
  std::string plural;    // "regions"
  std::string type;      // "Region", as the API spells it.
  std::string form;      // "F/D/R"
  size_t depth = 0;      // The number of ids in a name.
  std::vector<Setting> settings;
  // The gateway never gives this setting back, so it can be neither shown nor restored.
  std::string secret_path;
};

const ResourceKind& FabricKind();
const ResourceKind& DomainKind();
const ResourceKind& EndpointKind();
const ResourceKind& RegionKind();
const ResourceKind& TransferKind();
// Parents come before their children.
std::span<const ResourceKind* const> AllKinds();
// These are the kinds that `create` and `apply` make, which are all but transfers.
std::span<const ResourceKind* const> ProvisionedKinds();

// Takes the singular or the plural, in any case. `other_words` only improves the error's
// suggestion.
absl::StatusOr<const ResourceKind*> FindKind(std::string_view word,
                                             std::span<const ResourceKind* const> among,
                                             std::vector<std::string> other_words = {});

struct ResourceName {
  const ResourceKind* kind = nullptr;
  std::vector<std::string> ids;  // "-" matches all.

  std::string Full() const;       // "fabrics/F/domains/D/regions/R"
  std::string Short() const;      // "F/D/R"
  std::string Described() const;  // "region F/D/R"
  ResourceName Parent() const;    // A fabric has no parent, so do not ask it.
};

// Takes the short form or the full one.
absl::StatusOr<ResourceName> ParseName(const ResourceKind& kind, std::string_view text);

// Takes a name, the name of any ancestor, or nothing, and fills in the missing ids with "-".
absl::StatusOr<ResourceName> ParsePattern(const ResourceKind& kind, std::string_view text);

// Returns the short form of a full name that the gateway gave.
std::string Shorten(std::string_view full_name);

// "F/D/R" on the gateway being called, or "HOST:PORT/F/D/R".
struct RegionArgument {
  std::string gateway;
  ResourceName name;

  std::string ToString() const;
};
absl::StatusOr<RegionArgument> ParseRegionArgument(std::string_view text);

}  // namespace weft::ctl
