#include "service/reconciler/managed_resources.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "dataplane/base/check.h"
#include "service/security/audit_log.h"
#include "service/text/annotate.h"

namespace weft::reconciler {
namespace {

using resources::Kind;
using resources::Resource;

// The label only informs people and decides nothing, since anybody can set a label.
constexpr const char* kLabelKey = "weft/managed-by";
constexpr const char* kLabelValue = "manifests";

Resource BlankOf(const ctl::ResourceName& name) {
  if (name.kind == &ctl::FabricKind()) return v1::Fabric();
  if (name.kind == &ctl::DomainKind()) return v1::Domain();
  if (name.kind == &ctl::EndpointKind()) return v1::Endpoint();
  WEFT_CHECK(name.kind == &ctl::RegionKind());
  return v1::Region();
}

Kind KindOf(const ctl::ResourceName& name) { return resources::KindOf(BlankOf(name)); }

Resource ToResource(const ctl::ResourceName& name, const ctl::Message& message,
                    const std::string& etag) {
  Resource resource = BlankOf(name);
  std::visit(
      [&](auto& typed) {
        static_cast<ctl::Message&>(typed).CopyFrom(message);
        typed.set_name(name.Full());
        typed.set_etag(etag);
        (*typed.mutable_labels())[kLabelKey] = kLabelValue;
      },
      resource);
  return resource;
}

ctl::MessagePtr ToMessage(const Resource& resource) { return std::visit(ctl::Clone, resource); }

}  // namespace

absl::Status CheckSettings(const ctl::Declaration& declaration) {
  const ctl::ResourceName& name = declaration.name;
  const absl::StatusOr<Resource> made =
      resources::MakeResource(name.Full(), ToResource(name, *declaration.resource, ""));
  if (!made.ok()) return text::Annotate(declaration.Context(), made.status());
  const auto* region = std::get_if<v1::Region>(&*made);
  if (region == nullptr || region->size_bytes() > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(declaration.Context() + "a region has at least 1 byte");
}

absl::StatusOr<ctl::MessagePtr> ManagedResources::Get(const ctl::ResourceName& name) {
  WEFT_ASSIGN_OR_RETURN(const Resource resource, GetManaged(KindOf(name), name.Full()));
  return ToMessage(resource);
}

absl::StatusOr<ctl::MessagePtr> ManagedResources::Create(const ctl::ResourceName& name,
                                                         const ctl::Message& resource,
                                                         ctl::Effect effect) {
  const absl::StatusOr<resources::Created> created =
      provisioner_.Create({.parent = name.kind->depth > 1 ? name.Parent().Full() : "",
                           .id = name.ids.back(),
                           .resource = ToResource(name, resource, ""),
                           .request_id = resources::kManagedRequestId,
                           .validate_only = effect == ctl::Effect::kValidateOnly});
  if (effect == ctl::Effect::kReal) Audit("Create", KindOf(name), name.Full(), created.status());
  if (!created.ok()) return created.status();
  if (created->is_new) ++creations_;
  return ToMessage(created->resource);
}

absl::StatusOr<ctl::MessagePtr> ManagedResources::Update(const ctl::ResourceName& name,
                                                         const ctl::Message& resource,
                                                         const std::vector<std::string>& paths,
                                                         const std::string& etag,
                                                         ctl::Effect effect) {
  // There is always an etag, so that the update cannot land on another's resource of this name.
  WEFT_ASSIGN_OR_RETURN(const Resource current, GetManaged(KindOf(name), name.Full()));
  google::protobuf::FieldMask mask;
  for (const std::string& path : paths) mask.add_paths(path);
  const absl::StatusOr<Resource> updated = provisioner_.Update(
      ToResource(name, resource, etag.empty() ? resources::EtagOf(current) : etag), mask,
      effect == ctl::Effect::kValidateOnly);
  if (effect == ctl::Effect::kReal) {
    Audit("Update", KindOf(name), name.Full(), updated.status(), absl::StrJoin(paths, ","));
    if (updated.ok()) ++updates_;
  }
  if (!updated.ok()) return updated.status();
  return ToMessage(*updated);
}

absl::Status ManagedResources::Delete(const ctl::ResourceName& name) {
  return DeleteIfUnused(KindOf(name), name.Full());
}

absl::Status ManagedResources::DeleteIfUnused(Kind kind, const std::string& name) {
  return Delete(kind, name, /*force=*/false);
}

absl::Status ManagedResources::DeleteByForce(Kind kind, const std::string& name) {
  return Delete(kind, name, /*force=*/true);
}

absl::Status ManagedResources::SetRemoved(Kind kind, const std::string& name, bool removed) {
  absl::Status status = provisioner_.SetRemoved(kind, name, removed);
  if (absl::IsNotFound(status)) return absl::OkStatus();
  // Only fabrics and domains admit anybody. For the other kinds, the deletion is audited later.
  if (kind == Kind::kFabric || kind == Kind::kDomain) {
    Audit("Update", kind, name, status, removed ? "removed" : "declared again");
  }
  return status;
}

absl::Status ManagedResources::Delete(Kind kind, const std::string& name, bool force) {
  const absl::StatusOr<Resource> current = GetManaged(kind, name);
  if (!current.ok()) return absl::OkStatus();  // Whatever has the name now, our resource is gone.
  absl::Status status = provisioner_.Delete({.kind = kind,
                                             .name = name,
                                             .force = force,
                                             .etag = resources::EtagOf(*current),
                                             .set_aside = true});
  if (absl::IsNotFound(status)) return absl::OkStatus();
  if (absl::IsFailedPrecondition(status)) {
    return absl::FailedPreconditionError(
        absl::StripSuffix(status.message(), ": use force to delete it anyway"));
  }
  Audit("Delete", kind, name, status, force ? "force" : "");
  if (status.ok()) ++deletions_;
  return status;
}

absl::StatusOr<Resource> ManagedResources::GetManaged(Kind kind, const std::string& name) const {
  WEFT_ASSIGN_OR_RETURN(Resource resource, provisioner_.Get(kind, name));
  if (!ctl::GetString(*ToMessage(resource), "managed_by").empty()) return resource;
  return absl::AlreadyExistsError(
      "it exists, and was not made from the manifests: delete it, or take it out of them");
}

void ManagedResources::Audit(const char* verb, Kind kind, const std::string& name,
                             const absl::Status& outcome, const std::string& detail) {
  std::string type = resources::KindName(kind);
  type[0] = absl::ascii_toupper(type[0]);
  audit_.Write({.user = "manifests",
                .role = "reconciler",
                .address = origin_,
                .method = verb + type,
                .resource = name,
                .detail = detail,
                .code = outcome.code()});
}

}  // namespace weft::reconciler
