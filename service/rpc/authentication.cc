#include "service/rpc/authentication.h"

#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <mutex>
#include <span>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/security/evidence.h"

namespace weft::rpc {
namespace {

using security::Credentials;
using security::Evidence;
using security::User;
using Names = std::vector<std::string>;

constexpr char kAuthorizationKey[] = "authorization";

absl::Status CheckCaller(const Credentials& credentials, std::string_view path,
                         const Evidence& evidence) {
  if (path == "/grpc.health.v1.Health/Check" || path == "/grpc.health.v1.Health/Watch") {
    return absl::OkStatus();
  }
  if (path.find("weft.v1.PeeringService") == std::string_view::npos &&
      path.find("weft.v1.BenchmarkPeerService") == std::string_view::npos) {
    return FindUser(credentials, evidence).status();
  }
  if (evidence.IsGateway(credentials)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "it peers only with gateways whose certificate has the DNS name " + credentials.peer_name());
}

std::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

Names Properties(const grpc_auth_context* context, const char* name) {
  Names values;
  grpc_auth_property_iterator found = grpc_auth_context_find_properties_by_name(context, name);
  while (const grpc_auth_property* each = grpc_auth_property_iterator_next(&found)) {
    values.emplace_back(each->value, each->value_length);
  }
  return values;
}

// gRPC's C++ interface can only watch the files by itself, and then takes up broken ones too.
class ReloadingCredentials final : public grpc::ServerCredentials {
 public:
  ReloadingCredentials(const Credentials& credentials, RefusalObserver on_refusal)
      : credentials_(credentials), on_refusal_(std::move(on_refusal)) {
    core_ = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY, Fetch, this));
    grpc_server_credentials_set_auth_metadata_processor(core_, {.process = Process, .state = this});
  }
  ~ReloadingCredentials() override { grpc_server_credentials_release(core_); }

  // gRPC allows one metadata processor, and these credentials install their own.
  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {
    WEFT_CHECK(false);
  }

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), core_);
  }

  // Runs before each TLS handshake.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* state, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<ReloadingCredentials*>(state);
    const std::shared_ptr<const security::TlsIdentity> current = self.credentials_.state().identity;
    const std::lock_guard lock(self.mutex_);
    if (std::exchange(self.fetched_, current) == current) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const security::TlsPem& pem = current->pem;
    const grpc_ssl_pem_key_cert_pair pair{pem.key.c_str(), pem.certificate.c_str()};
    *config = grpc_ssl_server_certificate_config_create(pem.ca.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  // Runs when a call's headers have arrived.
  static void Process(void* state, grpc_auth_context* context, const grpc_metadata* metadata,
                      size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
    const auto& self = *static_cast<const ReloadingCredentials*>(state);
    Evidence evidence{.common_names = Properties(context, GRPC_X509_CN_PROPERTY_NAME),
                      .dns_names = Properties(context, GRPC_PEER_DNS_PROPERTY_NAME)};
    std::string_view path;
    for (const grpc_metadata& each : std::span(metadata, count)) {
      if (View(each.key) == ":path") path = View(each.value);
      if (View(each.key) == kAuthorizationKey && !evidence.authorization) {
        evidence.authorization = View(each.value);
      }
    }
    const absl::Status verdict = CheckCaller(self.credentials_, path, evidence);
    if (!verdict.ok()) self.on_refusal_(path, verdict.code());
    done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(verdict.code()),
         absl::StrCat(verdict.message()).c_str());
  }

  const Credentials& credentials_;
  const RefusalObserver on_refusal_;
  std::mutex mutex_;
  std::shared_ptr<const security::TlsIdentity> fetched_;
  grpc_server_credentials* core_ = nullptr;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MakeTlsServerCredentials(const Credentials& credentials,
                                                                  RefusalObserver on_refusal) {
  return std::make_shared<ReloadingCredentials>(credentials, std::move(on_refusal));
}

absl::StatusOr<User> Authenticate(const Credentials& credentials,
                                  const grpc::ServerContext& context) {
  const auto properties = [connection = context.auth_context()](const char* name) {
    Names values;
    for (const grpc::string_ref& value : connection->FindPropertyValues(name)) {
      values.emplace_back(value.data(), value.size());
    }
    return values;
  };
  Evidence evidence{.common_names = properties(GRPC_X509_CN_PROPERTY_NAME),
                    .dns_names = properties(GRPC_PEER_DNS_PROPERTY_NAME)};
  const auto [first, end] = context.client_metadata().equal_range(kAuthorizationKey);
  if (first != end) evidence.authorization.emplace(first->second.data(), first->second.size());
  return FindUser(credentials, evidence);
}

}  // namespace weft::rpc
