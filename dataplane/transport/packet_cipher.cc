#include "dataplane/transport/packet_cipher.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include <cstring>
#include <string>

#include "dataplane/base/check.h"
#include "dataplane/transport/wire.h"

namespace weft {
namespace {

constexpr size_t kHeaderSize = sizeof(wire::PacketHeader);

template <typename Byte>
std::span<Byte> BodyOf(std::span<Byte> datagram) {
  return datagram.subspan(kHeaderSize, datagram.size() - kHeaderSize - kSealSize);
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

PacketCipher::PacketCipher(const TrafficSecret& secret, uint64_t epoch) : epoch_(epoch) {
  std::string info = "weft key 1";
  Append(info, epoch);
  std::byte derived[AesGcm::kKeySize + sizeof nonce_mask_];
  Derive(secret.bytes_, std::move(info), derived);
  std::memcpy(nonce_mask_.data(), derived + AesGcm::kKeySize, nonce_mask_.size());
  const AesGcm::Key key = std::span(derived).first<AesGcm::kKeySize>();
  cipher_ = NewIpsecMbAesGcm(key);
  if (cipher_ == nullptr) cipher_ = NewOpenSslAesGcm(key);
  OPENSSL_cleanse(derived, sizeof derived);
}

AesGcm::Nonce PacketCipher::NonceOf(ConstBytes datagram) const {
  wire::PacketHeader header{};
  WEFT_CHECK(Take(datagram, header) && datagram.size() >= kSealSize);
  AesGcm::Nonce nonce = nonce_mask_;
  uint64_t low = 0;
  std::memcpy(&low, nonce.data(), sizeof low);
  wire::Put(nonce.data(), low ^ header.number());
  return nonce;
}

void PacketCipher::Seal(MutableBytes datagram, const std::byte* body) {
  const AesGcm::Nonce nonce = NonceOf(datagram);
  const MutableBytes sealed = BodyOf(datagram);
  cipher_->Seal(nonce, datagram.first(kHeaderSize), {body, sealed.size()}, sealed.data(),
                datagram.last(kSealSize).data());
}

bool PacketCipher::Open(ConstBytes datagram, std::byte* body) {
  const AesGcm::Nonce nonce = NonceOf(datagram);
  return cipher_->Open(nonce, datagram.first(kHeaderSize), BodyOf(datagram),
                       datagram.last(kSealSize).data(), body);
}

}  // namespace weft
