// What each method of GatewayService needs, and what a user of one fabric is kept from.
#pragma once

#include <string>

#include "service/resources/provisioning/provisioner.h"
#include "service/rpc/gatekeeper.h"

namespace weft {
namespace v1 {
class WriteRegionRequest;
}  // namespace v1

namespace rpc {

// `verb` is "Get", "List" or "Watch".
Intent IntentToView(const std::string& verb, resources::Kind kind, const std::string& name);
Intent IntentToCreate(const resources::CreateRequest& request);
Intent IntentToUpdate(const resources::Resource& wanted, const google::protobuf::FieldMask& mask,
                      bool validate_only);
Intent IntentToDelete(const resources::DeleteRequest& request);
// StorageService's calls can see and change any tenant's data, so they have an intent of their own.
Intent IntentOnStorage(const std::string& method, const std::string& subject, bool audited);
Intent IntentToWrite(const v1::WriteRegionRequest& first);

// Of the fabric itself, its owner may change only the labels and the secret. This judges by the
// effect, so a manifest may repeat the rest. It gives `wanted` the etag of the state that it
// judged.
absl::Status ConfineUpdate(const security::User& user, resources::Provisioner& provisioner,
                           const google::protobuf::FieldMask& mask, resources::Resource& wanted);

void HideOtherFabrics(const security::User& user, v1::Node& node);

}  // namespace rpc
}  // namespace weft
