#include "service/weftctl/resource_client.h"

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/field_mask.pb.h>

#include "dataplane/base/check.h"

namespace weft::ctl {
namespace {

absl::StatusOr<MessagePtr> CallForResource(GatewayClient& gateway, const std::string& verb,
                                           const ResourceKind& kind, const Message& request) {
  MessagePtr resource = NewMessage(kind.type);
  WEFT_RETURN_IF_ERROR(gateway.Call(verb + kind.type, request, *resource));
  return resource;
}

}  // namespace

absl::StatusOr<MessagePtr> CreateResource(GatewayClient& gateway, const ResourceName& name,
                                          const Message& resource, Effect effect) {
  const ResourceKind& kind = *name.kind;
  const MessagePtr request = NewMessage("Create" + kind.type + "Request");
  if (kind.depth > 1) SetString(*request, "parent", name.Parent().Full());
  SetString(*request, kind.singular + "_id", name.ids.back());
  MutableMessage(*request, kind.singular).CopyFrom(resource);
  SetBool(*request, "validate_only", effect == Effect::kValidateOnly);
  return CallForResource(gateway, "Create", kind, *request);
}

absl::StatusOr<MessagePtr> GetResource(GatewayClient& gateway, const ResourceName& name) {
  const MessagePtr request = NewMessage("Get" + name.kind->type + "Request");
  SetString(*request, "name", name.Full());
  return CallForResource(gateway, "Get", *name.kind, *request);
}

absl::StatusOr<std::vector<MessagePtr>> ListResources(GatewayClient& gateway,
                                                      const ResourceName& pattern,
                                                      const std::string& selector) {
  const ResourceKind& kind = *pattern.kind;
  const std::string method = "List" + kind.type + "s";
  const MessagePtr request = NewMessage(method + "Request");
  if (kind.depth > 1) SetString(*request, "parent", pattern.Parent().Full());
  SetString(*request, "filter", selector);
  std::vector<MessagePtr> resources;
  do {
    const MessagePtr page = NewMessage(method + "Response");
    WEFT_RETURN_IF_ERROR(gateway.Call(method, *request, *page));
    const Field& items = FieldOf(*page, kind.plural);
    for (int i = 0; i < page->GetReflection()->FieldSize(*page, &items); ++i) {
      resources.push_back(Clone(page->GetReflection()->GetRepeatedMessage(*page, &items, i)));
    }
    SetString(*request, "page_token", GetString(*page, "next_page_token"));
  } while (!GetString(*request, "page_token").empty());
  return resources;
}

absl::StatusOr<MessagePtr> UpdateResource(GatewayClient& gateway, const ResourceName& name,
                                          const Message& resource,
                                          const std::vector<std::string>& paths,
                                          const std::string& etag, Effect effect) {
  const MessagePtr request = NewMessage("Update" + name.kind->type + "Request");
  Message& wanted = MutableMessage(*request, name.kind->singular);
  wanted.CopyFrom(resource);
  SetString(wanted, "name", name.Full());
  SetString(wanted, "etag", etag);
  google::protobuf::FieldMask mask;
  for (const std::string& path : paths) mask.add_paths(path);
  MutableMessage(*request, "update_mask").CopyFrom(mask);
  SetBool(*request, "validate_only", effect == Effect::kValidateOnly);
  return CallForResource(gateway, "Update", *name.kind, *request);
}

absl::Status DeleteResource(GatewayClient& gateway, const ResourceName& name,
                            const Deletion& deletion) {
  const std::string method = "Delete" + name.kind->type;
  const MessagePtr request = NewMessage(method + "Request");
  SetString(*request, "name", name.Full());
  SetString(*request, "etag", deletion.etag);
  SetBool(*request, "force", deletion.force);
  SetBool(*request, "allow_missing", deletion.allow_missing);
  SetBool(*request, "validate_only", deletion.effect == Effect::kValidateOnly);
  google::protobuf::Empty nothing;
  return gateway.Call(method, *request, nothing);
}

std::unique_ptr<ClientCall> WatchResources(GatewayClient& gateway, const ResourceName& pattern,
                                           const std::string& selector) {
  const std::string method = "Watch" + pattern.kind->type + "s";
  const MessagePtr request = NewMessage(method + "Request");
  SetString(*request, "name", pattern.Full());
  SetString(*request, "filter", selector);
  return gateway.Subscribe(method, *request);
}

}  // namespace weft::ctl
