#include "service/security/trial_authority.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/random.h"
#include "service/security/openssl_pointers.h"

namespace weft::security {
namespace {

// Certificates start in the past, for the sake of nodes whose clocks are behind.
constexpr std::chrono::seconds kBackdating = std::chrono::hours(1);

using Extensions = std::vector<std::pair<int, std::string>>;

struct Subject {
  Certificate certificate;
  Key key;
  Issued pem;
};

absl::Status Failure() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  return absl::InternalError(absl::StrCat("OpenSSL failed: ", reason ? reason : "no reason given"));
}

std::string Contents(const Bio& memory) {
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_ctrl(memory.get(), BIO_CTRL_INFO, 0, &data));
  return {data, size};
}

bool Extend(X509* certificate, X509* issuer, const Extensions& extensions) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    if (extension == nullptr || X509_add_ext(certificate, extension.get(), -1) != 1) return false;
  }
  return true;
}

// With no `issuer`, the certificate signs itself.
absl::StatusOr<Subject> Issue(const std::string& common_name, Extensions extensions,
                              std::chrono::seconds lifetime, const Subject* issuer) {
  Subject made{Certificate(X509_new()), Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  if (made.certificate == nullptr || made.key == nullptr) return Failure();
  X509* const certificate = made.certificate.get();
  const Subject& signer = issuer != nullptr ? *issuer : made;
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  if (issuer != nullptr) {
    extensions.insert(extensions.end(), {{NID_basic_constraints, "critical,CA:FALSE"},
                                         {NID_key_usage, "critical,digitalSignature"},
                                         {NID_authority_key_identifier, "keyid"}});
  }
  const Bio certificate_pem(BIO_new(BIO_s_mem()));
  const Bio key_pem(BIO_new(BIO_s_mem()));
  const bool done =
      X509_set_version(certificate, X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), RandomId()) &&
      X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdating.count()) &&
      X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime.count()) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                 reinterpret_cast<const uint8_t*>(common_name.c_str()), -1, -1,
                                 0) &&
      X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) &&
      X509_set_pubkey(certificate, made.key.get()) &&
      Extend(certificate, signer.certificate.get(), extensions) &&
      X509_sign(certificate, signer.key.get(), EVP_sha256()) &&
      PEM_write_bio_X509(certificate_pem.get(), certificate) &&
      PEM_write_bio_PrivateKey(key_pem.get(), made.key.get(), nullptr, nullptr, 0, nullptr,
                               nullptr);
  if (!done) return Failure();
  made.pem = {Contents(certificate_pem), Contents(key_pem)};
  return made;
}

std::string AlternativeNames(const std::vector<std::string>& names) {
  std::string list;
  for (const std::string& name : names) {
    const bool is_ip = IpPort::Parse(name + ":0") || IpPort::Parse("[" + name + "]:0");
    absl::StrAppend(&list, list.empty() ? "" : ",", is_ip ? "IP:" : "DNS:", name);
  }
  return list;
}

}  // namespace

absl::StatusOr<TrialCertificates> IssueTrialCertificates(const TrialRequest& request) {
  // The authority's name is unique, so that one trial's CA can be trusted beside another's.
  WEFT_ASSIGN_OR_RETURN(const Subject authority,
                        Issue(absl::StrCat("Weft trial CA ", absl::Hex(RandomId())),
                              {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                               {NID_key_usage, "critical,keyCertSign,cRLSign"}},
                              request.lifetime, nullptr));
  WEFT_ASSIGN_OR_RETURN(const Subject gateway,
                        Issue("Weft gateway",
                              {{NID_ext_key_usage, "serverAuth,clientAuth"},
                               {NID_subject_alt_name, AlternativeNames(request.gateway_names)}},
                              request.lifetime, &authority));
  TrialCertificates issued{.authority = authority.pem, .gateway = gateway.pem};
  for (const std::string& name : request.users) {
    WEFT_ASSIGN_OR_RETURN(const Subject user, Issue(name, {{NID_ext_key_usage, "clientAuth"}},
                                                    request.lifetime, &authority));
    issued.users.push_back(user.pem);
  }
  return issued;
}

absl::StatusOr<std::string> NewToken() {
  std::string bytes(32, '\0');
  if (RAND_bytes(reinterpret_cast<uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) != 1) {
    return Failure();
  }
  return absl::BytesToHexString(bytes);
}

}  // namespace weft::security
