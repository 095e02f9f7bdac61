// The resources that the reconciler made. It can change no others, and each change is audited.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "service/manifest/plan.h"
#include "service/reconciler/reconciler.h"
#include "service/resources/provisioning/provisioner.h"

namespace weft::reconciler {

// Checks what a gateway would refuse in any state.
absl::Status CheckSettings(const ctl::Declaration& declaration);

// Thread-safe.
class ManagedResources : public ctl::PlanTarget {
 public:
  using Stamps = std::map<std::string, resources::Stamp>;

  // The audit log gives `origin` as the caller's address.
  ManagedResources(resources::Provisioner& provisioner, security::AuditLog& audit,
                   std::string origin)
      : provisioner_(provisioner.ForManifests()), audit_(audit), origin_(std::move(origin)) {}

  // Returns the managed resources of a fabric by name, the fabric included.
  Stamps StampsOf(const std::string& fabric) const { return provisioner_.ListManaged(fabric); }

  // Fails with ALREADY_EXISTS for a resource that somebody else made.
  absl::StatusOr<ctl::MessagePtr> Get(const ctl::ResourceName& name) override;
  absl::StatusOr<ctl::MessagePtr> Create(const ctl::ResourceName& name,
                                         const ctl::Message& resource, ctl::Effect effect) override;
  absl::StatusOr<ctl::MessagePtr> Update(const ctl::ResourceName& name,
                                         const ctl::Message& resource,
                                         const std::vector<std::string>& paths,
                                         const std::string& etag, ctl::Effect effect) override;
  absl::Status Delete(const ctl::ResourceName& name) override;
  // Fails with FAILED_PRECONDITION, naming the use, if the resource is in use. That is not audited,
  // as nothing is tried.
  absl::Status DeleteIfUnused(resources::Kind kind, const std::string& name);
  // Deletes the resource and all that it holds. Like the other deletions, it sets retained bytes
  // aside.
  absl::Status DeleteByForce(resources::Kind kind, const std::string& name);
  // See Provisioner::SetRemoved.
  absl::Status SetRemoved(resources::Kind kind, const std::string& name, bool removed);

  resources::Provisioner& provisioner() { return provisioner_; }
  const resources::Provisioner& provisioner() const { return provisioner_; }
  Reconciler::Changes changes() const { return {creations_, updates_, deletions_}; }

 private:
  absl::StatusOr<resources::Resource> GetManaged(resources::Kind kind,
                                                 const std::string& name) const;
  absl::Status Delete(resources::Kind kind, const std::string& name, bool force);
  void Audit(const char* verb, resources::Kind kind, const std::string& name,
             const absl::Status& outcome, const std::string& detail = "");

  resources::Provisioner provisioner_;
  security::AuditLog& audit_;
  const std::string origin_;
  std::atomic<uint64_t> creations_ = 0;
  std::atomic<uint64_t> updates_ = 0;
  std::atomic<uint64_t> deletions_ = 0;
};

}  // namespace weft::reconciler
