// Who made each resource and who uses it, for those that delete only what is theirs and idle.
#include "service/resources/catalog.h"
#include "service/resources/provisioner.h"

namespace weft {

std::map<std::string, Stamp> Provisioner::ListMadeBy(const std::string& request_id) const {
  const auto uid_of = [](const auto& resource) { return resource.uid(); };
  const std::lock_guard lock(catalog_.mutex);
  std::map<std::string, Stamp> made;
  for (size_t index = 0; index < resources::kKindCount; ++index) {
    for (const auto& [name, entry] : catalog_.table(static_cast<resources::Kind>(index))) {
      if (!entry->live() || entry->request_id != request_id) continue;
      made[name] = {entry->kind(), std::visit(uid_of, entry->resource),
                    resources::EtagOf(entry->resource)};
    }
  }
  return made;
}

std::set<std::string> Provisioner::ListAttachedDomains() const {
  const std::lock_guard lock(catalog_.mutex);
  std::set<std::string> domains;
  for (const auto& [id, attachment] : catalog_.attachments) domains.insert(attachment.domain->name);
  return domains;
}

}  // namespace weft
