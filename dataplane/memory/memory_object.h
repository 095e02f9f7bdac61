// Memory that operations read and write, in the library and in the gateway alike. An operation
// names a MemoryObject and ranges of it, and the object's kind says how those may be touched.
//
// May use: dataplane/base, dataplane/formats, api/include.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "dataplane/base/bus_guard.h"
#include "dataplane/base/memory.h"
#include "dataplane/formats/region_layout.h"
#include "weft/status.h"

namespace weft {

// A new kind of memory is added here. Code that depends on the kind switches over it with no
// default, so the compiler then names each place that must learn of the new one.
enum class MemoryKind : uint8_t {
  kSealed,   // A region in a memfd that cannot shrink, so touching it cannot fail.
  kFile,     // A region in a file that someone may cut short, so touching it may raise SIGBUS.
  kStaging,  // Part of an uplink's staging area. It is sealed, and only its used slots have pages.
};

// One piece of memory with its kind and size. Copies of an object share its mapping.
class MemoryObject {
 public:
  // Tells whether an access to a region counts. Make it before the access, and ask it afterwards.
  class AccessCheck {
   public:
    // False once the region has been deleted or has changed its keys.
    bool is_live() const { return trailer_.live_key.load(std::memory_order_acquire) == key_; }
    // These two describe the region as it was when the check was made.
    bool was_whole() const { return IsWhole(stamp_); }
    uint64_t generation() const { return GenerationOf(stamp_); }
    // False if a fill has begun or ended since. Put an acquire fence after the access first.
    bool is_unchanged() const { return trailer_.stamp.load(std::memory_order_relaxed) == stamp_; }

   private:
    friend class MemoryObject;
    AccessCheck(const RegionTrailer& trailer, RegionKey key)
        : trailer_(trailer), key_(key), stamp_(trailer.stamp.load(std::memory_order_acquire)) {}

    const RegionTrailer& trailer_;
    RegionKey key_;
    uint64_t stamp_;
  };

  // Maps a region's file, whose trailer then tells what becomes of the region. The descriptor stays
  // the caller's.
  static Result<MemoryObject> MapRegion(int fd, uint64_t size);

  // Stands for memory that this process has not mapped.
  MemoryObject() = default;
  // Makes an object with no trailer. The gateway's regions are of this sort, because any program
  // that maps a region can overwrite its trailer. `mapping` keeps `bytes` mapped.
  MemoryObject(MemoryKind kind, MutableBytes bytes, std::shared_ptr<const Mapping> mapping)
      : bytes_(bytes), mapping_(std::move(mapping)), kind_(kind) {}

  MemoryKind kind() const { return kind_; }
  bool mapped() const { return bytes_.data() != nullptr; }
  MutableBytes bytes() const { return bytes_; }
  const std::shared_ptr<const Mapping>& mapping() const { return mapping_; }

  bool may_fault() const {
    switch (kind_) {
      case MemoryKind::kSealed:
      case MemoryKind::kStaging:
        return false;
      case MemoryKind::kFile:
        break;
    }
    return true;
  }
  // Runs `touch`, and returns false if this memory's file was cut short under it. Only the gateway
  // may call it, since it installs a signal handler. GuardAgainstSigbus says what `touch` may do.
  template <typename Function>
  [[nodiscard]] bool Touch(Function touch) const {
    if (may_fault()) return GuardAgainstSigbus(touch);
    touch();
    return true;
  }

  // The remaining methods read or write the trailer, so the object must come from MapRegion.
  AccessCheck BeginAccess(RegionKey key) const { return {*trailer_, key}; }
  bool IsLive(RegionKey key) const {
    return trailer_->live_key.load(std::memory_order_acquire) == key;
  }
  uint64_t generation() const { return GenerationOf(stamp()); }
  // False while the region is being filled, and after a fill that failed or a loss of its memory.
  bool whole() const { return IsWhole(stamp()); }
  bool IsWholeIn(uint64_t generation) const { return stamp() == StampOf(generation, true); }
  // Tells all who map the region that it is gone.
  void Revoke() const { trailer_->live_key.store(0); }
  // Leaves alone a file that already has a newer key than `key`.
  void Revoke(RegionKey key) const { trailer_->live_key.compare_exchange_strong(key, 0); }

 private:
  uint64_t stamp() const { return trailer_->stamp.load(std::memory_order_acquire); }

  MutableBytes bytes_;
  RegionTrailer* trailer_ = nullptr;
  std::shared_ptr<const Mapping> mapping_;
  MemoryKind kind_ = MemoryKind::kSealed;
};

}  // namespace weft
