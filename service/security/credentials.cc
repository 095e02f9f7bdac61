#include "service/security/credentials.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <condition_variable>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "dataplane/base/check.h"
#include "service/text/quote.h"

namespace weft::security {
namespace {

// Contents are compared, not times or inodes, so it does not matter how the files are replaced.
constexpr std::chrono::seconds kReloadInterval{1};

void LogIdentity(const TlsIdentity& identity) {
  if (!identity.untimely.empty()) {
    return spdlog::error("peers and users will refuse the gateway's certificate: {}",
                         identity.untimely);
  }
  const absl::Time expiry = absl::FromUnixSeconds(identity.expiry.time_since_epoch().count());
  spdlog::info("using a certificate that expires at {}",
               absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", expiry, absl::UTCTimeZone()));
}

absl::Status ReloadIdentity(const CredentialOptions& options, CredentialState& state) {
  WEFT_ASSIGN_OR_RETURN(TlsPem pem, ReadTlsFiles(options.tls));
  if (pem == state.identity->pem) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(TlsIdentity identity,
                        CheckGatewayIdentity(options.tls, std::move(pem), options.peer_name));
  if (!identity.untimely.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(text::Printable(options.tls.certificate), ": ", identity.untimely));
  }
  LogIdentity(identity);
  state.identity = std::make_shared<const TlsIdentity>(std::move(identity));
  return absl::OkStatus();
}

absl::StatusOr<AccessList> LoadUsers(const CredentialOptions& options) {
  return options.access_file.empty() ? AccessList() : AccessList::Load(options.access_file);
}

absl::Status ReloadUsers(const CredentialOptions& options, CredentialState& state) {
  const absl::StatusOr<AccessList> loaded = LoadUsers(options);
  AccessList users = loaded.ok() ? *loaded : state.users->WithoutRevoked(options.access_file);
  if (users != *state.users) {
    spdlog::info("the access file has changed, and now admits {} users", users.size());
    state.users = std::make_shared<const AccessList>(std::move(users));
  }
  return loaded.status();
}

// Files that are read while they are being replaced may not fit together, so only a failure that
// comes twice running is a problem.
void NoteOutcome(const char* what, const absl::Status& outcome, absl::Status& previous,
                 std::string& problem) {
  const std::string message = absl::StrCat(outcome.message());
  const bool failed_before = !std::exchange(previous, outcome).ok();
  if (message == problem || (!outcome.ok() && !failed_before)) return;
  problem = message;
  if (!outcome.ok()) spdlog::error("keeping the former {}: {}", what, problem);
}

}  // namespace

absl::StatusOr<CredentialState> Credentials::Load(const CredentialOptions& options) {
  WEFT_ASSIGN_OR_RETURN(TlsPem pem, ReadTlsFiles(options.tls));
  // An expired certificate does not stop the start: the node's own programs do not depend on it.
  WEFT_ASSIGN_OR_RETURN(TlsIdentity identity,
                        CheckGatewayIdentity(options.tls, std::move(pem), options.peer_name));
  WEFT_ASSIGN_OR_RETURN(AccessList users, LoadUsers(options));
  return CredentialState{.identity = std::make_shared<const TlsIdentity>(std::move(identity)),
                         .users = std::make_shared<const AccessList>(std::move(users))};
}

absl::StatusOr<std::unique_ptr<Credentials>> Credentials::Watch(CredentialOptions options) {
  WEFT_ASSIGN_OR_RETURN(CredentialState state, Load(options));
  LogIdentity(*state.identity);
  return std::unique_ptr<Credentials>(new Credentials(std::move(options), std::move(state)));
}

Credentials::Credentials(CredentialOptions options, CredentialState state)
    : options_(std::move(options)),
      state_(std::move(state)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

CredentialState Credentials::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void Credentials::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "weft-reload");
  absl::Status last_tls;
  absl::Status last_access;
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex_);
  while (!sleeper.wait_for(lock, stop, kReloadInterval, [&] { return stop.stop_requested(); })) {
    CredentialState next = state_;
    lock.unlock();
    NoteOutcome("certificate", ReloadIdentity(options_, next), last_tls, next.tls_problem);
    NoteOutcome("users", ReloadUsers(options_, next), last_access, next.access_problem);
    lock.lock();
    state_ = std::move(next);
  }
}

}  // namespace weft::security
