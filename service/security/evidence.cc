#include "service/security/evidence.h"

#include <openssl/x509v3.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "service/security/openssl_pointers.h"
#include "service/text/quote.h"

namespace weft::security {
namespace {

std::string TextOf(const ASN1_STRING* string) {
  unsigned char* bytes = nullptr;
  const int size = ASN1_STRING_to_UTF8(&bytes, string);
  std::string text(bytes, bytes + std::max(size, 0));
  OPENSSL_free(bytes);
  return text;
}

}  // namespace

bool Evidence::IsGateway(const Credentials& credentials) const {
  return std::ranges::any_of(dns_names, [&](const std::string& name) {
    return absl::EqualsIgnoreCase(name, credentials.peer_name());
  });
}

Evidence NamesIn(X509* certificate) {
  Evidence evidence;
  if (certificate == nullptr) return evidence;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  if (const int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1); at >= 0) {
    evidence.common_names = {TextOf(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)))};
  }
  const Owned<GENERAL_NAMES, GENERAL_NAMES_free> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(names.get(), i);
    if (name->type == GEN_DNS) evidence.dns_names.push_back(TextOf(name->d.dNSName));
  }
  return evidence;
}

absl::StatusOr<User> FindUser(const Credentials& credentials, const Evidence& evidence) {
  const std::shared_ptr<const AccessList> users = credentials.state().users;
  if (evidence.authorization) {
    constexpr absl::string_view kScheme = "Bearer ";
    const std::string& header = *evidence.authorization;
    const bool is_bearer = absl::StartsWithIgnoreCase(header, kScheme);
    if (const User* user = users->FindByToken(is_bearer ? header.substr(kScheme.size()) : "")) {
      return *user;
    }
    return absl::UnauthenticatedError("the bearer token is not in the gateway's access file");
  }
  // A gateway's key is on every node, so it stands for no user, whatever its common name.
  if (evidence.IsGateway(credentials)) {
    return absl::PermissionDeniedError(
        "a gateway's certificate has the role peer, which may call only PeeringService: use a "
        "user's certificate or token");
  }
  if (evidence.common_names.empty()) {
    return absl::UnauthenticatedError(
        "the call has neither a bearer token nor a client certificate with a common name");
  }
  const std::string& name = evidence.common_names.front();
  if (const User* user = users->FindByCertificate(name)) return *user;
  return absl::UnauthenticatedError(absl::StrCat(
      "the certificate's common name ", text::Quote(name), " is not in the gateway's access file"));
}

}  // namespace weft::security
