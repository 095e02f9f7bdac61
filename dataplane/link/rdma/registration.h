// Memory that a fabric's devices may read into or serve. RdmaFabric::Register() makes it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/link/rdma/deregistration.h"
#include "dataplane/link/rdma/rail_address.h"
#include "weft/status.h"

namespace weft {

class ProtectionDomain;

// Nothing is ever open to remote writes.
struct MemoryAccess {
  bool read_into = false;    // Our reads may land in it. The mapping must be writable.
  bool remote_read = false;  // Whoever has a key may read all of it.
};

// What a peer needs to read a range.
struct ReadableRange {
  static constexpr size_t kMaxEncodedSize = 20 + 4 * kMaxRails;

  // Writes 20 bytes and 4 for each rail, and returns that part of `out`.
  ConstBytes Encode(std::span<std::byte, kMaxEncodedSize> out) const;
  // Takes one off the front of `bytes`. Nothing if it is malformed.
  static std::optional<ReadableRange> Decode(ConstBytes& bytes);

  uint64_t address = 0;
  uint64_t length = 0;
  RailMask rails = 0;  // A bit for each of the owner's rails that has a key.
  std::array<uint32_t, kMaxRails> keys{};
};

// It never changes, so any thread may use it. Any may drop it too: a background job deregisters it,
// and only then drops its `keep_alive`. A read holds its destination until it ends, and a peer's
// read of memory that has been deregistered fails with kInvalidKey.
class RdmaRegistration {
 public:
  // Null entries of `domains` are rails to leave out.
  static Result<std::shared_ptr<const RdmaRegistration>> Create(
      std::vector<std::shared_ptr<ProtectionDomain>> domains, MutableBytes memory,
      MemoryAccess access, std::shared_ptr<const void> keep_alive, const RegistrationOwner& owner);
  RdmaRegistration(const RdmaRegistration&) = delete;
  RdmaRegistration& operator=(const RdmaRegistration&) = delete;
  ~RdmaRegistration();

  MutableBytes memory() const { return memory_; }
  MemoryAccess access() const { return access_; }

  // Describes a range, or only its front if it crosses from one of the device's registrations into
  // the next. Returns nothing without remote_read, or if the range is out of bounds.
  std::optional<ReadableRange> Describe(uint64_t offset, uint64_t length) const;

  RailMask rails() const { return rails_; }
  // How many bytes from `at` on one key opens.
  uint64_t BytesFrom(const std::byte* at) const {
    const uint64_t offset = at - memory_.data();
    return std::min(part_size_ - offset % part_size_, memory_.size() - offset);
  }
  uint32_t LocalKey(size_t rail, const std::byte* at) const {
    return local_keys_[(at - memory_.data()) / part_size_][rail];
  }

 private:
  RdmaRegistration() = default;
  // Returns 0 or an errno.
  int RegisterOn(size_t rail);
  void DeregisterParts(std::vector<ibv_mr*> parts, std::shared_ptr<const void> keep_alive);

  RegistrationOwner owner_;
  std::shared_ptr<const void> keep_alive_;
  std::vector<std::shared_ptr<ProtectionDomain>> domains_;
  MutableBytes memory_;
  MemoryAccess access_;
  uint64_t address_ = 0;  // What the devices call the first byte.
  uint64_t part_size_ = 0;
  RailMask rails_ = 0;
  std::vector<std::vector<ibv_mr*>> parts_;                  // By rail.
  std::vector<std::array<uint32_t, kMaxRails>> local_keys_;  // By part.
};

}  // namespace weft
