// The resources that the reconciler made. It can change no others, and each change is audited.
#pragma once

#include <map>
#include <string>

#include "service/manifest/plan.h"
#include "service/reconciler/reconciler.h"
#include "service/resources/provisioner.h"

namespace weft::reconciler {

// Not thread-safe.
class ManagedResources : public ctl::Target {
 public:
  using Stamps = std::map<std::string, Stamp>;

  // The audit log gives `origin` as the caller's address.
  ManagedResources(ResourceManager& resources, security::AuditLog& audit, std::string origin)
      : provisioner_(resources, Provisioner::Caller::kManifests),
        audit_(audit),
        origin_(std::move(origin)) {}

  // Takes in what others have changed or deleted, and returns what is managed now, by name.
  Stamps Refresh();

  // ALREADY_EXISTS for one that somebody else made.
  absl::StatusOr<ctl::MessagePtr> Get(const ctl::Name& name) override;
  absl::StatusOr<ctl::MessagePtr> Create(const ctl::Name& name, const ctl::Message& resource,
                                         ctl::Effect effect) override;
  absl::StatusOr<ctl::MessagePtr> Update(const ctl::Name& name, const ctl::Message& resource,
                                         const std::vector<std::string>& paths,
                                         const std::string& etag, ctl::Effect effect) override;
  absl::Status Delete(const ctl::Name& name) override;
  // FAILED_PRECONDITION, with the use, if it is in use. That is not audited, as nothing is tried.
  absl::Status DeleteIfUnused(resources::Kind kind, const std::string& name);

  const Provisioner& provisioner() const { return provisioner_; }
  const Reconciler::Changes& changes() const { return changes_; }

 private:
  absl::StatusOr<resources::Resource> GetManaged(resources::Kind kind,
                                                 const std::string& name) const;
  void Audit(const char* verb, resources::Kind kind, const std::string& name,
             const absl::Status& outcome, const std::string& detail = "");

  Provisioner provisioner_;
  security::AuditLog& audit_;
  const std::string origin_;
  Reconciler::Changes changes_;
};

}  // namespace weft::reconciler
