// Gateways on different processors seal with different libraries, which must agree.
#include "dataplane/transport/aes_gcm.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <random>
#include <vector>

#include "dataplane/base/check.h"
#include "tests/support/seed.h"

namespace weft {
namespace {

constexpr size_t kLargest = 64 * kKiB;

// No sanitizer sees into the libraries' assembly, so a buffer ends where a forbidden page begins.
class Ledge {
 public:
  Ledge() { WEFT_CHECK(start_ != MAP_FAILED && mprotect(start_, kLargest, kReadWrite) == 0); }
  Ledge(const Ledge&) = delete;
  Ledge& operator=(const Ledge&) = delete;
  ~Ledge() { munmap(start_, 2 * kLargest); }

  MutableBytes Last(size_t size) const {
    return MutableBytes(static_cast<std::byte*>(start_), kLargest).last(size);
  }

 private:
  static constexpr int kReadWrite = PROT_READ | PROT_WRITE;

  void* start_ = mmap(nullptr, 2 * kLargest, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

TEST(AesGcmTest, BothLibrariesAgreeAtEverySizeAndRefuseAChangedBit) {
  std::mt19937_64 random(testing::Seed());
  const auto fill = [&](MutableBytes bytes) {
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  };
  std::array<std::byte, AesGcm::kKeySize> key{};
  fill(key);
  const std::unique_ptr<AesGcm> ciphers[] = {NewOpenSslAesGcm(key), NewIpsecMbAesGcm(key)};
  if (ciphers[1] == nullptr) GTEST_SKIP() << "intel-ipsec-mb is missing, or the processor's AES";

  const Ledge sealing;
  const Ledge opening;
  for (size_t size = 0; size <= kLargest; size += size < 3000 ? 1 : 1 + random() % 500) {
    SCOPED_TRACE(size);
    AesGcm::Nonce nonce{};
    std::array<std::byte, 16> header{};
    std::vector<std::byte> text(size);
    fill(nonce);
    fill(header);
    fill(text);
    for (const int sender : {0, 1}) {
      AesGcm& receiver = *ciphers[1 - sender];
      const MutableBytes sealed = sealing.Last(size);
      const MutableBytes opened = opening.Last(size);
      std::array<std::byte, AesGcm::kTagSize> tag{};
      ciphers[sender]->Seal(nonce, header, text, sealed.data(), tag.data());
      ASSERT_TRUE(receiver.Open(nonce, header, sealed, tag.data(), opened.data()));
      ASSERT_TRUE(std::ranges::equal(opened, text));

      for (const MutableBytes part : {MutableBytes(header), sealed, MutableBytes(tag)}) {
        if (part.empty()) continue;
        std::byte& victim = part[random() % part.size()];
        const std::byte bit = std::byte{1} << random() % 8;
        victim ^= bit;
        ASSERT_FALSE(receiver.Open(nonce, header, sealed, tag.data(), opened.data()));
        victim ^= bit;
      }
    }
  }
}

}  // namespace
}  // namespace weft
