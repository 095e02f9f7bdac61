// The part of ResourceManager that knows which pod a program is in.
#include <spdlog/spdlog.h>

#include "service/resources/catalog/edit.h"
#include "service/resources/model/errors.h"
#include "service/resources/resource_manager.h"

namespace weft {

void ResourceManager::SetPod(AttachmentId attachment, const PodName& pod) {
  resources::Edit edit(*catalog_);
  const auto found = catalog_->attachments.find(attachment);
  if (found == catalog_->attachments.end() || found->second.pod == pod) return;
  resources::Attachment& held = found->second;
  held.pod = pod;
  for (const EndpointId id : held.endpoints) {
    resources::Entry& endpoint = *catalog_->endpoints_by_id.at(id);
    if (endpoint.opening) endpoint.opening->pod = pod;
    edit.Announce(endpoint, &endpoint.resource);
  }
  // Without the record, the next process still learns the pod when the program reconnects.
  const absl::Status stored = catalog_->reservations->Put(
      {.name = resources::AttachmentRecordName(attachment),
       .body = held.domain->name + (pod.empty() ? "" : " " + pod.ToString()),
       .handles = {.attachment = attachment}});
  if (!stored.ok()) spdlog::warn("cannot store a program's pod: {}", resources::MessageOf(stored));
}

}  // namespace weft
