#include "dataplane/transport/aes_gcm.h"

#ifdef WEFT_HAVE_IPSEC_MB

#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>

namespace weft {
namespace {

// The library's functions for one processor. A manager also holds queues of jobs for one thread,
// which these do not use, so all threads share them.
struct GcmFunctions {
  aes_gcm_pre_t expand_key = nullptr;
  aes_gcm_enc_dec_t encrypt = nullptr;
  aes_gcm_enc_dec_t decrypt = nullptr;
};

GcmFunctions ChooseFunctions() {
  const std::unique_ptr<IMB_MGR, decltype(&free_mb_mgr)> manager(alloc_mb_mgr(0), free_mb_mgr);
  if (manager == nullptr) return {};
  IMB_ARCH chosen = IMB_ARCH_NONE;
  init_mb_mgr_auto(manager.get(), &chosen);
  if (chosen < IMB_ARCH_SSE || imb_get_errno(manager.get()) != 0) return {};
  return {manager->gcm128_pre, manager->gcm128_enc, manager->gcm128_dec};
}

class IpsecMbAesGcm final : public AesGcm {
 public:
  IpsecMbAesGcm(const GcmFunctions& functions, Key key) : functions_(functions) {
    functions_.expand_key(key.data(), &key_);
  }
  ~IpsecMbAesGcm() override { OPENSSL_cleanse(&key_, sizeof key_); }

  void Seal(const Nonce& nonce, ConstBytes associated, ConstBytes text, std::byte* sealed,
            std::byte* tag) override {
    gcm_context_data context;
    functions_.encrypt(&key_, &context, Unsigned(sealed), Unsigned(text.data()), text.size(),
                       Unsigned(nonce.data()), Unsigned(associated.data()), associated.size(),
                       Unsigned(tag), kTagSize);
  }

  bool Open(const Nonce& nonce, ConstBytes associated, ConstBytes sealed, const std::byte* tag,
            std::byte* text) override {
    gcm_context_data context;
    unsigned char genuine[kTagSize];
    functions_.decrypt(&key_, &context, Unsigned(text), Unsigned(sealed.data()), sealed.size(),
                       Unsigned(nonce.data()), Unsigned(associated.data()), associated.size(),
                       genuine, kTagSize);
    return CRYPTO_memcmp(genuine, tag, kTagSize) == 0;
  }

 private:
  const GcmFunctions functions_;
  gcm_key_data key_{};
};

static_assert(alignof(gcm_key_data) == 64, "The library's header aligns keys only with -DLINUX.");

}  // namespace

std::unique_ptr<AesGcm> NewIpsecMbAesGcm(AesGcm::Key key) {
  static const GcmFunctions kFunctions = ChooseFunctions();
  if (kFunctions.expand_key == nullptr) return nullptr;
  return std::make_unique<IpsecMbAesGcm>(kFunctions, key);
}

}  // namespace weft

#else

std::unique_ptr<weft::AesGcm> weft::NewIpsecMbAesGcm(AesGcm::Key /*key*/) { return nullptr; }

#endif
