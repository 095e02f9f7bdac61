#include "service/peering/proof.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"

namespace weft::peering {
namespace {

constexpr int kNonceBytes = 16;

unsigned char* Unsigned(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

}  // namespace

std::string NewNonce() {
  std::string nonce(kNonceBytes, '\0');
  WEFT_CHECK(RAND_bytes(Unsigned(nonce), kNonceBytes) == 1);
  return nonce;
}

std::string Prove(std::string_view secret, Prover prover, std::string_view nonce,
                  std::string_view message_type, std::string_view message) {
  const std::string_view label = prover == Prover::kCaller ? "weft caller 1" : "weft callee 1";
  std::string text;
  for (const std::string_view part : {label, nonce, message_type, message}) {
    absl::StrAppend(&text, part.size(), ":");
    text += part;
  }
  std::string proof(SHA256_DIGEST_LENGTH, '\0');
  WEFT_CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()), Unsigned(text),
                  text.size(), Unsigned(proof), nullptr) != nullptr);
  return proof;
}

std::string SerializeForProof(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&coded);
  }
  return bytes;
}

bool SameProof(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace weft::peering
