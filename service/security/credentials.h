// The gateway's certificate and its list of users, kept in step with their files.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "service/security/access_list.h"
#include "service/security/tls_identity.h"

namespace weft::security {

struct CredentialOptions {
  TlsFiles tls;
  std::string peer_name;
  std::string access_file;  // Empty: there are no users, only peers.
};

// The last that were good.
struct CredentialState {
  std::shared_ptr<const TlsIdentity> identity;  // The same pointer until the files change.
  std::shared_ptr<const AccessList> users;
  std::string tls_problem;  // Why the files now there are not in use. Empty if they are.
  std::string access_problem;
};

// Thread-safe.
class Credentials {
 public:
  static absl::StatusOr<CredentialState> Load(const CredentialOptions& options);
  // Loads the files, and reads them again every second.
  static absl::StatusOr<std::unique_ptr<Credentials>> Watch(CredentialOptions options);

  CredentialState state() const;
  const std::string& peer_name() const { return options_.peer_name; }

 private:
  Credentials(CredentialOptions options, CredentialState state);

  void Run(const std::stop_token& stop);

  const CredentialOptions options_;
  mutable std::mutex mutex_;
  CredentialState state_;
  std::jthread thread_;
};

}  // namespace weft::security
