#include "service/security/tls_identity.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/security/openssl_pointers.h"
#include "service/text/quote.h"
#include "service/text/small_file.h"

namespace weft::security {
namespace {

constexpr size_t kMaxPemBytes = 1 << 20;

using Certificates = std::vector<Certificate>;

absl::Status Refuse(const std::string& path, const std::string& why) {
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrCat(text::Printable(path), " ", why));
}

Bio Reader(const std::string& pem) {
  return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// Without this callback, OpenSSL would ask for a passphrase at the terminal.
int NoPassphrase(char*, int, int, void*) { return -1; }

absl::StatusOr<Certificates> ParseCertificates(const std::string& pem, const std::string& path) {
  const Bio reader = Reader(pem);
  Certificates found;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    found.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE || found.empty()) {
    return Refuse(path, "is not a file of whole PEM certificates (-----BEGIN CERTIFICATE-----)");
  }
  ERR_clear_error();
  return found;
}

std::chrono::sys_seconds ExpiryOf(const X509* certificate) {
  tm time{};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &time);
  return std::chrono::sys_seconds(std::chrono::seconds(timegm(&time)));
}

struct ChainCheck {
  std::string problem;
  std::chrono::sys_seconds ca_expiry = std::chrono::sys_seconds::max();
};

void FreeStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

ChainCheck Verify(const Certificates& chain, const Certificates& roots, int purpose,
                  uint64_t flags) {
  const Owned<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  for (const Certificate& root : roots) X509_STORE_add_cert(store.get(), root.get());
  const Owned<STACK_OF(X509), FreeStack> offered(sk_X509_new_null());
  for (const Certificate& each : chain) sk_X509_push(offered.get(), each.get());
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  X509_STORE_CTX_init(context.get(), store.get(), chain[0].get(), offered.get());
  X509_STORE_CTX_set_purpose(context.get(), purpose);
  X509_STORE_CTX_set_flags(context.get(), flags);
  if (X509_verify_cert(context.get()) != 1) {
    ERR_clear_error();
    return {X509_verify_cert_error_string(X509_STORE_CTX_get_error(context.get()))};
  }
  ChainCheck verdict;
  const STACK_OF(X509)* path = X509_STORE_CTX_get0_chain(context.get());
  const int length = sk_X509_num(path);
  for (int i = std::min(1, length - 1); i < length; ++i) {
    verdict.ca_expiry = std::min(verdict.ca_expiry, ExpiryOf(sk_X509_value(path, i)));
  }
  return verdict;
}

}  // namespace

absl::StatusOr<TlsPem> ReadTlsFiles(const TlsFiles& files) {
  TlsPem pem;
  WEFT_ASSIGN_OR_RETURN(pem.ca, text::ReadSmallFile(files.ca, kMaxPemBytes));
  WEFT_RETURN_IF_ERROR(ParseCertificates(pem.ca, files.ca).status());
  if (files.certificate.empty()) return pem;
  WEFT_ASSIGN_OR_RETURN(pem.certificate, text::ReadSmallFile(files.certificate, kMaxPemBytes));
  WEFT_ASSIGN_OR_RETURN(pem.key, text::ReadSmallFile(files.key, kMaxPemBytes));
  WEFT_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(pem.certificate, files.certificate));
  const Key key(PEM_read_bio_PrivateKey(Reader(pem.key).get(), nullptr, NoPassphrase, nullptr));
  if (key == nullptr) return Refuse(files.key, "is not a PEM private key without a passphrase");
  if (X509_check_private_key(chain[0].get(), key.get()) != 1) {
    return Refuse(files.key, "is not the key of " + text::Printable(files.certificate));
  }
  return pem;
}

absl::StatusOr<TlsIdentity> CheckGatewayIdentity(const TlsFiles& files, TlsPem pem,
                                                 const std::string& name) {
  WEFT_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(pem.certificate, files.certificate));
  WEFT_ASSIGN_OR_RETURN(const auto roots, ParseCertificates(pem.ca, files.ca));
  constexpr unsigned kExactName =
      X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT;
  if (X509_check_host(chain[0].get(), name.data(), name.size(), kExactName, nullptr) != 1) {
    return Refuse(files.certificate,
                  absl::StrCat("lacks the DNS name ", name,
                               ", by which gateways know each other: add it to the certificate's "
                               "alternative names, or set --tls-peer-name"));
  }
  TlsIdentity identity{.pem = std::move(pem), .expiry = ExpiryOf(chain[0].get())};
  for (const int purpose : {X509_PURPOSE_SSL_SERVER, X509_PURPOSE_SSL_CLIENT}) {
    const ChainCheck verdict = Verify(chain, roots, purpose, X509_V_FLAG_NO_CHECK_TIME);
    if (!verdict.problem.empty()) {
      return Refuse(files.certificate,
                    absl::StrCat("must be signed by a CA of ", text::Printable(files.ca),
                                 ", for server and client authentication: ", verdict.problem));
    }
    identity.ca_expiry = verdict.ca_expiry;
  }
  const ChainCheck now = Verify(chain, roots, X509_PURPOSE_SSL_SERVER, 0);
  if (now.problem.empty()) identity.ca_expiry = now.ca_expiry;
  identity.untimely = now.problem;
  return identity;
}

}  // namespace weft::security
