#include "service/rpc/permissions.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/check.h"
#include "google/protobuf/util/message_differencer.h"
#include "weft/v1/gateway.pb.h"

namespace weft::rpc {
namespace {

using resources::ChildName;
using resources::Kind;
using resources::Resource;
using security::Right;

std::string MethodName(const std::string& verb, Kind kind) {
  std::string noun = resources::KindName(kind);
  noun[0] = absl::ascii_toupper(noun[0]);
  return absl::StrCat(verb, noun, verb == "List" || verb == "Watch" ? "s" : "");
}

Right RightToMakeOrDelete(Kind kind) {
  return kind == Kind::kFabric ? Right::kAdminister : Right::kUse;
}

v1::Fabric AdministratorsPart(Resource resource) {
  auto& fabric = std::get<v1::Fabric>(resource);
  fabric.clear_labels();
  fabric.clear_secret_set();
  fabric.clear_etag();
  fabric.clear_update_time();
  fabric.clear_usage();
  return fabric;
}

template <typename Items, typename Predicate>
void EraseIf(Items& items, Predicate unwanted) {
  items.erase(std::remove_if(items.begin(), items.end(), unwanted), items.end());
}

template <typename Value>
void KeepOnly(const std::string& fabric, google::protobuf::Map<std::string, Value>& by_fabric) {
  for (auto at = by_fabric.begin(); at != by_fabric.end();) {
    at = at->first == fabric ? std::next(at) : by_fabric.erase(at);
  }
}

}  // namespace

Intent IntentToView(const std::string& verb, Kind kind, const std::string& name) {
  return {Right::kView, MethodName(verb, kind), name};
}

Intent IntentToCreate(const resources::CreateRequest& request) {
  const Kind kind = resources::KindOf(request.resource);
  Intent intent{RightToMakeOrDelete(kind), MethodName("Create", kind),
                ChildName(request.parent, kind, request.id), !request.validate_only};
  if (const auto* transfer = std::get_if<v1::Transfer>(&request.resource)) {
    intent.detail = absl::StrCat(transfer->source(), " to ", transfer->destination());
  }
  return intent;
}

Intent IntentToUpdate(const Resource& wanted, const google::protobuf::FieldMask& mask,
                      bool validate_only) {
  return {Right::kUse, MethodName("Update", resources::KindOf(wanted)), resources::NameOf(wanted),
          !validate_only, absl::StrJoin(mask.paths(), ",")};
}

Intent IntentToDelete(const resources::DeleteRequest& request) {
  return {RightToMakeOrDelete(request.kind), MethodName("Delete", request.kind), request.name,
          !request.validate_only, request.force ? "force" : ""};
}

Intent IntentOnStorage(const std::string& method, const std::string& subject, bool audited) {
  return {Right::kAdminister, method, subject, audited};
}

Intent IntentToWrite(const v1::WriteRegionRequest& first) {
  const v1::CreateRegionRequest& create = first.create();
  return {Right::kUse, "WriteRegion",
          first.has_create() ? ChildName(create.parent(), Kind::kRegion, create.region_id())
                             : first.name(),
          /*changes=*/true};
}

absl::Status ConfineUpdate(const security::User& user, resources::Provisioner& provisioner,
                           const google::protobuf::FieldMask& mask, Resource& wanted) {
  auto* fabric = std::get_if<v1::Fabric>(&wanted);
  if (fabric == nullptr || user.role == security::Role::kAdmin) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const Resource before, provisioner.Get(Kind::kFabric, fabric->name()));
  if (fabric->etag().empty()) fabric->set_etag(resources::EtagOf(before));
  WEFT_ASSIGN_OR_RETURN(const Resource after,
                        provisioner.Update(wanted, mask, /*validate_only=*/true));
  if (google::protobuf::util::MessageDifferencer::Equals(AdministratorsPart(before),
                                                         AdministratorsPart(after))) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      "the owner of a fabric may change its labels and its secret: ask an administrator to change "
      "its quota, weight, transport policy or tunables");
}

void HideOtherFabrics(const security::User& user, v1::Node& node) {
  if (user.fabric.empty()) return;
  EraseIf(*node.mutable_peers(),
          [&](const v1::Peer& peer) { return !user.May(Right::kView, peer.fabric()); });
  KeepOnly(user.fabric, *node.mutable_secret_fingerprints());
  if (node.has_desired_state()) {
    KeepOnly(user.fabric, *node.mutable_desired_state()->mutable_fabric_errors());
  }
  for (v1::SharedResource& shared : *node.mutable_shared_resources()) {
    KeepOnly(user.fabric, *shared.mutable_used_by_fabric());
  }
  // The cause may name any fabric.
  if (!node.desired_state().error().empty()) {
    node.mutable_desired_state()->set_error("not applied in full: an administrator can see why");
  }
  // A link of one fabric is named "DEVICE/FABRIC".
  EraseIf(*node.mutable_links(), [&](const v1::Link& link) {
    return link.name().find('/') != std::string::npos && !link.name().ends_with("/" + user.fabric);
  });
}

}  // namespace weft::rpc
