// Turns RangeLists into the records of list_records.h, and back.
#pragma once

#include <cstdint>
#include <span>

#include "dataplane/base/bytes.h"
#include "dataplane/formats/list_records.h"
#include "dataplane/memory/range_list.h"

namespace weft {

// Strides to be sent, and the offset from which their starts are to count.
struct StridesToSend {
  std::span<const RangeList::Entry> entries;
  uint64_t base = 0;
};

// Writes them at `out`, and returns what follows.
std::byte* EncodeStrides(const StridesToSend& strides, std::byte* out);
// Takes `count` untrusted strides off the front of `bytes`. False if they are too few or not valid.
[[nodiscard]] bool DecodeStrides(ConstBytes& bytes, size_t count, RangeList& list);

// Cuts the two lists of a copy into records. The lists must stay as they are meanwhile.
class ListEncoder {
 public:
  ListEncoder() = default;
  ListEncoder(const StridesToSend& source, const StridesToSend& destination);

  size_t strides() const { return header_.source_strides + header_.destination_strides; }
  bool done() const { return header_.first == strides(); }
  size_t next_size() const { return sizeof header_ + next_strides() * sizeof(Stride); }
  // Writes next_size() bytes.
  void WriteNext(std::byte* out);

 private:
  size_t next_strides() const { return std::min(strides() - header_.first, kMaxStridesPerRecord); }

  ListHeader header_;
  StridesToSend source_;  // These two hold what has yet to be written.
  StridesToSend destination_;
};

}  // namespace weft
