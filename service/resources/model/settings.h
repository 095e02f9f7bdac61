// What may be asked of each kind of resource: defaults, limits, and which fields can change.
#pragma once

#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "dataplane/gateway/node/node_types.h"
#include "google/protobuf/field_mask.pb.h"
#include "service/resources/model/labels.h"
#include "service/resources/model/names.h"
#include "weft/v1/resources.pb.h"

namespace weft::resources {

// The alternatives are in the order of Kind.
using Resource = std::variant<v1::Fabric, v1::Domain, v1::Endpoint, v1::Region, v1::Transfer>;

inline Kind KindOf(const Resource& resource) { return static_cast<Kind>(resource.index()); }
const std::string& NameOf(const Resource& resource);
const std::string& EtagOf(const Resource& resource);
const Labels& LabelsOf(const Resource& resource);

std::string Serialize(const Resource& resource);
absl::StatusOr<Resource> Deserialize(const std::string& name, const std::string& bytes);

// A new resource called `name`, with the settings of `wanted` checked and defaults filled in.
absl::StatusOr<Resource> MakeResource(const std::string& name, const Resource& wanted);

// `current` with the fields of `wanted` that `mask` names. The etag is new if anything differs.
absl::StatusOr<Resource> UpdateResource(const Resource& current, const Resource& wanted,
                                        const google::protobuf::FieldMask& mask);

absl::Status CheckRegionSize(uint64_t size);

}  // namespace weft::resources
