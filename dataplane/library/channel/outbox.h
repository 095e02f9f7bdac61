// The library's side of the outbox, which outbox_layout.h describes.
#pragma once

#include <cstdint>
#include <vector>

#include "dataplane/formats/outbox_layout.h"
#include "dataplane/library/channel/spare_pages.h"

namespace weft {

class Outbox {
 public:
  // One channel's records. It holds a slot and blocks only while it has some.
  struct Chain {
    IpPort gateway;
    EndpointId peer = 0;
    uint32_t blocks = 0;
    uint32_t slot = 0;
    OutboxPosition front = 0;
    OutboxPosition back = 0;
  };

  // The outbox lies at `offset` in the file `fd`. `trimmer` may be null.
  Outbox(OutboxLayout layout, int fd, uint64_t offset, Trimmer* trimmer);

  // Whether a record of `size` bytes fits. Long chains share three quarters, so peers that have
  // stopped reading leave the rest for everybody's first records.
  bool HasRoom(const Chain& chain, size_t size);
  // Needs HasRoom. Returns where the record starts.
  OutboxPosition Append(Chain& chain, uint32_t sequence, const OutboxRecord& record,
                        ConstBytes head, ConstBytes rest);
  // The bytes of the record that starts at `at`, valid until the next call.
  ConstBytes Read(OutboxPosition at, size_t size);
  // Where the record after that one starts.
  OutboxPosition Next(OutboxPosition at, size_t size) const {
    return Advance(at, sizeof(OutboxRecord) + size);
  }
  // Frees the records before `front`.
  void Release(Chain& chain, OutboxPlace front);
  void Clear(Chain& chain) { Release(chain, {.position = chain.back}); }

  // The endpoint is ending. What the outbox holds now stays as it is, for the gateway.
  void Freeze() { frozen_ = true; }
  // Whether a gateway has taken all the records into its own care.
  bool taken() const { return layout_.state().taken.load() == appended_; }
  // Whether the gateway has stopped reading the outbox.
  bool abandoned() const;

 private:
  // Adds blocks until `needed` are free.
  bool AddBlocks(size_t needed);
  bool MakePages(size_t first, size_t end);
  bool AddSlots();
  void Write(Chain& chain, ConstBytes bytes);
  void WriteAcrossBlocks(Chain& chain, ConstBytes bytes);
  template <typename Visit>
  OutboxPosition Walk(OutboxPosition at, size_t size, Visit visit) const {
    return layout_.Walk(
        at, size, [this](size_t block) { return links_[block]; }, visit);
  }
  OutboxPosition Advance(OutboxPosition at, size_t bytes) const;

  const OutboxLayout layout_;
  const int fd_;
  const uint64_t offset_;
  // A private copy of the links of the blocks in circulation, which no stray write can spoil.
  std::vector<uint16_t> links_;
  std::vector<uint16_t> free_blocks_;
  std::vector<uint16_t> free_slots_;
  uint32_t slots_ = 0;  // Those that have pages.
  uint64_t appended_ = 0;
  bool frozen_ = false;
  std::vector<std::byte> gathered_;
  size_t lasting_blocks_ = 0;  // Those at the front that have pages, which they keep.
  SparePages spare_;           // The pages of the later ones.
};

}  // namespace weft
