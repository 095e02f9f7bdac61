#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class RegionState;
}  // namespace internal

struct RegionOptions {
  // This is the name within the domain. If it is empty, the gateway chooses one.
  std::string name;
  // What the other programs of this domain get when they open it. Only kReadWrite lets them map it.
  Access domain_access = Access::kReadWrite;
  // What the rest of the fabric gets: other domains, and other nodes.
  Access fabric_access = Access::kReadWrite;
};

struct DraftOptions {
  // This is the name within the domain. If it is empty, the gateway chooses one.
  std::string name;
  // These work as in RegionOptions. They bind others, and not the program that made the draft.
  Access domain_access = Access::kReadWrite;
  Access fabric_access = Access::kReadWrite;
  // Once committed, it is a retained region that stays until it is deleted. Otherwise it is gone
  // when it closes or the program ends.
  bool retain = false;
};

// Shared memory that peers read and write with no help from its owner, on this node or another.
// Large messages go from and to a mapped region in place, without being staged.
class WEFT_API Region {
 public:
  Region();
  Region(Region&&) noexcept;
  Region& operator=(Region&&) noexcept;
  // Closes the region once no operation uses it.
  ~Region();

  // Returns "F/D/R", or "HOST:PORT/F/D/R" on another node.
  const std::string& name() const;
  size_t size() const;
  // What this handle may do.
  Access access() const;
  // Returns the region's memory if it is mapped here, as one is that this program created, or one
  // of this domain that it may read and write. Otherwise it is empty: use Endpoint::Read and Write.
  std::span<std::byte> bytes() const;
  // Keeps bytes() valid while it lives, even after the region has closed.
  std::shared_ptr<const void> KeepMapped() const;

  // The generation rises with each copy or write that the gateway makes over a mapped region. It
  // fails with kDataLoss while the region is not whole. What you take from bytes() is of one
  // version if this gives the same number before and after; Endpoint::Read makes that check for
  // you.
  Result<uint64_t> Generation() const;

  // Makes a draft appear under its name. A retained one is synced first, if it lies on a disk. It
  // is safe to repeat, and fails with kBusy while an operation of this program uses the draft.
  Status Commit();

  // Unmaps the region, and deletes it if this program created it, unless it is retained and
  // committed. It fails with kBusy while an operation of this program uses the region.
  Status Close();

 private:
  friend class Domain;
  friend class Endpoint;
  explicit Region(std::shared_ptr<internal::RegionState> state);

  std::shared_ptr<internal::RegionState> state_;
};

}  // namespace weft
