#include "dataplane/memory/list_coding.h"

#include <algorithm>
#include <cstring>

namespace weft {

std::byte* EncodeStrides(const StridesToSend& strides, std::byte* out) {
  for (const RangeList::Entry& entry : strides.entries) {
    const auto& [start, size, step, count] = entry.stride;
    const Stride relative{start - strides.base, size, step, count};
    std::memcpy(out, &relative, sizeof relative);
    out += sizeof relative;
  }
  return out;
}

bool DecodeStrides(ConstBytes& bytes, size_t count, RangeList& list) {
  for (Stride stride; count != 0; --count) {
    if (!Take(bytes, stride) || !list.Add(stride)) return false;
  }
  return true;
}

ListEncoder::ListEncoder(const StridesToSend& source, const StridesToSend& destination)
    : header_{.source_strides = static_cast<uint32_t>(source.entries.size()),
              .destination_strides = static_cast<uint32_t>(destination.entries.size())},
      source_(source),
      destination_(destination) {}

void ListEncoder::WriteNext(std::byte* out) {
  size_t left = next_strides();
  std::memcpy(out, &header_, sizeof header_);
  out += sizeof header_;
  header_.first += left;
  for (StridesToSend* side : {&source_, &destination_}) {
    const size_t count = std::min(left, side->entries.size());
    out = EncodeStrides({side->entries.first(count), side->base}, out);
    side->entries = side->entries.subspan(count);
    left -= count;
  }
}

}  // namespace weft
