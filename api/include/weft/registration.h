#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "weft/completion.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class RegistrationState;
}  // namespace internal

// Keys above this are Weft's own.
inline constexpr uint64_t kMaxChosenKey = (uint64_t{1} << 63) - 1;

struct RegistrationOptions {
  // What peers may do. A fetching atomic that also writes needs both rights.
  Access access = Access::kReadWrite;
  // The key must be unique within this Domain object. Without one, Weft chooses a key that never
  // comes again.
  std::optional<uint64_t> key;
  // Peers name the first byte by this address. It defaults to 0 with a key of the caller's, and to
  // the virtual address with one of Weft's.
  std::optional<uint64_t> base;
};

// Any memory of this program, open to peers that have its key. They reach it through any endpoint
// of the Domain that registered it, while that endpoint makes progress.
class WEFT_API Registration {
 public:
  Registration();
  Registration(Registration&&) noexcept;
  Registration& operator=(Registration&&) noexcept;
  ~Registration();

  uint64_t key() const;
  uint64_t base() const;

  // Counts peers' writes and plain atomics on it. Call it once, before the key is given out.
  // Unless the domain is thread-safe, one thread must then poll all endpoints that serve it.
  Status Bind(CompletionCounter& counter);

  // Once this returns, Weft touches the memory no more. Accesses under way fail. Any thread may
  // call it.
  Status Close();

 private:
  friend class Domain;
  explicit Registration(std::unique_ptr<internal::RegistrationState> state);

  std::unique_ptr<internal::RegistrationState> state_;
};

}  // namespace weft
