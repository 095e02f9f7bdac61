#include <openssl/core_names.h>
#include <openssl/evp.h>

#include "dataplane/base/check.h"
#include "dataplane/transport/aes_gcm.h"

namespace weft {
namespace {

class OpenSslAesGcm final : public AesGcm {
 public:
  explicit OpenSslAesGcm(Key key) {
    WEFT_CHECK(context_ != nullptr &&
               EVP_EncryptInit_ex2(context_.get(), EVP_aes_128_gcm(), Unsigned(key.data()), nullptr,
                                   nullptr) == 1);
  }

  void Seal(const Nonce& nonce, ConstBytes associated, ConstBytes text, std::byte* sealed,
            std::byte* tag) override {
    Begin(nonce, associated, /*sealing=*/true);
    unsigned char* const bytes = Unsigned(sealed);
    const int size = static_cast<int>(text.size());
    OSSL_PARAM parameters[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, kTagSize),
                               OSSL_PARAM_END};
    int written = 0;
    WEFT_CHECK(EVP_EncryptUpdate(context_.get(), bytes, &written, Unsigned(text.data()), size) ==
                   1 &&
               EVP_EncryptFinal_ex(context_.get(), bytes + size, &written) == 1 &&
               EVP_CIPHER_CTX_get_params(context_.get(), parameters) == 1);
  }

  bool Open(const Nonce& nonce, ConstBytes associated, ConstBytes sealed, const std::byte* tag,
            std::byte* text) override {
    Begin(nonce, associated, /*sealing=*/false);
    const int size = static_cast<int>(sealed.size());
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, const_cast<std::byte*>(tag), kTagSize),
        OSSL_PARAM_END};
    int written = 0;
    return EVP_DecryptUpdate(context_.get(), Unsigned(text), &written, Unsigned(sealed.data()),
                             size) == 1 &&
           EVP_CIPHER_CTX_set_params(context_.get(), parameters) == 1 &&
           EVP_DecryptFinal_ex(context_.get(), Unsigned(text) + size, &written) == 1;
  }

 private:
  void Begin(const Nonce& nonce, ConstBytes associated, bool sealing) {
    int taken = 0;
    WEFT_CHECK(EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, Unsigned(nonce.data()), sealing,
                                  nullptr) == 1 &&
               EVP_CipherUpdate(context_.get(), nullptr, &taken, Unsigned(associated.data()),
                                static_cast<int>(associated.size())) == 1);
  }

  std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context_{EVP_CIPHER_CTX_new(),
                                                                           EVP_CIPHER_CTX_free};
};

}  // namespace

std::unique_ptr<AesGcm> NewOpenSslAesGcm(AesGcm::Key key) {
  return std::make_unique<OpenSslAesGcm>(key);
}

}  // namespace weft
