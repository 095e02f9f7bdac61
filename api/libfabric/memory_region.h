#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <optional>

#include "api/libfabric/lifetime.h"
#include "weft/registration.h"

namespace weft::fi {

class FiCounter;
class FiDomain;

// Programs may choose any 64 bits as a key, and the library takes 63. The upper half is folded onto
// the lower, far from the keys that differ from it in that bit alone.
constexpr uint64_t LibraryKey(uint64_t key) {
  return key <= kMaxChosenKey ? key : key ^ 0xde3779b97f4a7c15;
}

class MemoryRegion : public fid_mr {
 public:
  using Fid = fid_mr;

  // fi_mr_reg and its variants.
  static fi_ops_mr* DomainOps();
  static int Open(fid_t domain, const fi_mr_attr* attributes, uint64_t flags, fid_mr** result);
  int Close();
  int Bind(fid_t other, uint64_t flags);
  int Control(int command, void* argument);

 private:
  MemoryRegion(FiDomain* domain, void* context);
  int Register(const iovec& memory, uint64_t access, uint64_t requested_key);

  Use<FiDomain> domain_;
  Use<FiCounter> counter_;
  uint64_t base_ = 0;
  std::optional<Registration> registration_;  // The memory is registered only if peers have access.
};

}  // namespace weft::fi
