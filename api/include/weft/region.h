#pragma once

#include <cstddef>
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
  // The name within the domain. Empty: the gateway chooses one.
  std::string name;
  // What the other programs of this domain get when they open it. Only kReadWrite lets them map it.
  Access domain_access = Access::kReadWrite;
  // What the rest of the fabric gets: other domains, and other nodes.
  Access fabric_access = Access::kReadWrite;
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

  // "F/D/R", or "HOST:PORT/F/D/R" on another node.
  const std::string& name() const;
  size_t size() const;
  // What this handle may do.
  Access access() const;
  // The region's memory, if it is mapped here: one that this program created, or one of this
  // domain that it may read and write. Otherwise empty; use Endpoint::Read and Endpoint::Write.
  std::span<std::byte> bytes() const;
  // Keeps bytes() valid while it lives, even after the region has closed.
  std::shared_ptr<const void> KeepMapped() const;

  // Unmaps the region, and deletes it if this program created it. kBusy while an operation of
  // this program uses it.
  Status Close();

 private:
  friend class Domain;
  friend class Endpoint;
  explicit Region(std::shared_ptr<internal::RegionState> state);

  std::shared_ptr<internal::RegionState> state_;
};

}  // namespace weft
