#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "service/bench/end_process.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/sharing/shared_resources.h"

namespace weft::resources {
class Provisioner;
}  // namespace weft::resources

namespace weft {

namespace bench {

// The parts of a gateway that benchmarks use.
struct Facilities {
  const resources::Lookup& lookup;
  SharedResources& shared;
  resources::Provisioner& provisioner;
  const std::filesystem::path program;
  const std::string attach_socket;
  // Benchmarks run one at a time, since two would spoil each other's figures.
  std::atomic<bool> taken = false;
};

// Holds what one benchmark needs on this node: the gateway's turn, and a temporary domain that
// admits only the ends. It must outlive the ends.
class Site {
 public:
  // `fabric` is a short name. It fails with RESOURCE_EXHAUSTED if another benchmark is running.
  static absl::StatusOr<std::unique_ptr<Site>> Open(Facilities& facilities,
                                                    const std::string& fabric);
  ~Site();

  // Any thread may call these. They fill in the task's domain and token.
  absl::StatusOr<std::unique_ptr<EndProcess>> Start(Task task) const;
  absl::Status RunFollower(const Task& task, const KeepGoing& keep_going) const;

 private:
  explicit Site(Facilities& facilities) : facilities_(facilities) {}

  Facilities& facilities_;
  std::string domain_;  // This is the full name, or empty until the domain exists.
  std::string token_;
};

}  // namespace bench
}  // namespace weft
