// Knows the gateway's certificate, its users and their rights, the peers that it may dial, and the
// audit log. This header keeps the certificate and the users in step with their files.
//
// May use: dataplane/base, service/text.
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
  std::string access_file;  // Without this file there are no users, only peers.
};

// Holds the last certificate and list of users that were good.
struct CredentialState {
  // The pointer stays the same until the files change.
  std::shared_ptr<const TlsIdentity> identity;
  std::shared_ptr<const AccessList> users;
  std::string tls_problem;  // This says why the present files are not in use, or is empty.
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
