// Keeps a gateway's resources as a directory of manifests declares them, fabric by fabric.
// docs/operating.md gives the rules.
//
// May use: api/proto, dataplane/base, service/manifest, service/resources/catalog,
// service/resources/model, service/resources/provisioning, service/security, service/text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "service/resources/catalog/lookup.h"
#include "weft/v1/resources.pb.h"

namespace weft::resources {
class Provisioner;
}  // namespace weft::resources

namespace weft {

namespace security {
class AuditLog;
}  // namespace security

class Reconciler {
 public:
  // The counts start with this process.
  struct Changes {
    uint64_t creations = 0;
    uint64_t updates = 0;
    uint64_t deletions = 0;
  };

  struct Report {
    v1::DesiredState state;
    bool failing = false;  // Waiting to delete what is in use is no failure.
    size_t pending_deletions = 0;
    Changes changes;
    // These are the ids of the fabrics that are declared or have a fault.
    std::vector<std::string> fabrics;
  };

  // Makes the first pass, and the rest on a thread of its own. Bad manifests show in the report,
  // and never keep the gateway from starting. `resources` and `audit` must outlive this.
  Reconciler(const std::filesystem::path& directory, const std::filesystem::path& applied_file,
             const resources::Lookup& lookup, resources::Provisioner& provisioner,
             security::AuditLog& audit);
  ~Reconciler();

  // Returns once no pass is under way. Safe to repeat.
  void Stop();

  // Returns the state as of the last pass. Thread-safe.
  Report report() const;
  // Fails, with the cause, while the manifests leave the gateway with no fabric to serve.
  // Thread-safe.
  absl::Status CheckReady() const;

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
