#include "dataplane/transport/packet_cipher.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include <string>

#include "dataplane/base/check.h"
#include "dataplane/transport/wire.h"

namespace weft {
namespace {

constexpr size_t kHeaderSize = sizeof(wire::PacketHeader);
constexpr size_t kKeySize = 16;

unsigned char* Unsigned(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }
const unsigned char* Unsigned(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

template <WireStruct T>
void Append(std::string& text, const T& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// HKDF-SHA256, without a salt.
void Derive(ConstBytes key, std::string info, MutableBytes out) {
  static EVP_KDF* const kHkdf = EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_HKDF, nullptr);
  const std::unique_ptr<EVP_KDF_CTX, decltype(&EVP_KDF_CTX_free)> context(EVP_KDF_CTX_new(kHkdf),
                                                                          EVP_KDF_CTX_free);
  char digest[] = OSSL_DIGEST_NAME_SHA2_256;
  const OSSL_PARAM parameters[] = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest, 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, const_cast<std::byte*>(key.data()),
                                        key.size()),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info.data(), info.size()),
      OSSL_PARAM_construct_end()};
  WEFT_CHECK(context != nullptr &&
             EVP_KDF_derive(context.get(), Unsigned(out.data()), out.size(), parameters) == 1);
}

}  // namespace

SealOffer NewSealOffer(bool wanted) {
  SealOffer offer{.wanted = wanted};
  WEFT_CHECK(RAND_bytes(Unsigned(offer.seed.data()), offer.seed.size()) == 1);
  return offer;
}

TrafficSecret::TrafficSecret(std::string_view fabric_secret, const SealParty& sender,
                             const SealParty& receiver) {
  std::string material;
  material.reserve(2 * sizeof sender.offer.seed + fabric_secret.size());
  Append(material, sender.offer.seed);
  Append(material, receiver.offer.seed);
  material += fabric_secret;
  std::string info = "weft traffic 1";
  Append(info, sender.id);
  Append(info, receiver.id);
  Derive(std::as_bytes(std::span(material)), std::move(info), bytes_);
  OPENSSL_cleanse(material.data(), material.size());
}

TrafficSecret::~TrafficSecret() { OPENSSL_cleanse(bytes_.data(), bytes_.size()); }

void PacketCipher::FreeContext::operator()(evp_cipher_ctx_st* context) const {
  EVP_CIPHER_CTX_free(context);
}

PacketCipher::PacketCipher(const TrafficSecret& secret, uint64_t epoch)
    : epoch_(epoch), context_(EVP_CIPHER_CTX_new()) {
  std::string info = "weft key 1";
  Append(info, epoch);
  std::byte derived[kKeySize + sizeof nonce_mask_];
  Derive(secret.bytes_, std::move(info), derived);
  std::memcpy(nonce_mask_.data(), derived + kKeySize, nonce_mask_.size());
  WEFT_CHECK(context_ != nullptr && EVP_EncryptInit_ex2(context_.get(), EVP_aes_128_gcm(),
                                                        Unsigned(derived), nullptr, nullptr) == 1);
  OPENSSL_cleanse(derived, sizeof derived);
}

void PacketCipher::Begin(ConstBytes datagram, bool sealing) {
  wire::PacketHeader header{};
  ConstBytes rest = datagram;
  WEFT_CHECK(Take(rest, header) && rest.size() >= kSealSize);
  auto nonce = nonce_mask_;
  for (size_t i = 0; i < sizeof(uint64_t); ++i) nonce[i] ^= header.number() >> 8 * i & 0xff;
  int taken = 0;
  WEFT_CHECK(
      EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce.data(), sealing, nullptr) == 1 &&
      EVP_CipherUpdate(context_.get(), nullptr, &taken, Unsigned(datagram.data()), kHeaderSize) ==
          1);
}

void PacketCipher::Seal(MutableBytes datagram) {
  Begin(datagram, /*sealing=*/true);
  unsigned char* const body = Unsigned(datagram.data() + kHeaderSize);
  const int size = static_cast<int>(datagram.size() - kHeaderSize - kSealSize);
  OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, body + size, kSealSize),
                      OSSL_PARAM_END};
  int written = 0;
  WEFT_CHECK(EVP_EncryptUpdate(context_.get(), body, &written, body, size) == 1 &&
             EVP_EncryptFinal_ex(context_.get(), body + size, &written) == 1 &&
             EVP_CIPHER_CTX_get_params(context_.get(), tag) == 1);
}

bool PacketCipher::Open(ConstBytes datagram, std::byte* body) {
  Begin(datagram, /*sealing=*/false);
  const unsigned char* const sealed = Unsigned(datagram.data() + kHeaderSize);
  const int size = static_cast<int>(datagram.size() - kHeaderSize - kSealSize);
  const OSSL_PARAM tag[] = {
      OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, const_cast<unsigned char*>(sealed + size),
                              kSealSize),
      OSSL_PARAM_END};
  int written = 0;
  return EVP_DecryptUpdate(context_.get(), Unsigned(body), &written, sealed, size) == 1 &&
         EVP_CIPHER_CTX_set_params(context_.get(), tag) == 1 &&
         EVP_DecryptFinal_ex(context_.get(), Unsigned(body) + size, &written) == 1;
}

}  // namespace weft
