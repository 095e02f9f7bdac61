#include "tests/simulation/nodes/layout.h"

#include <algorithm>
#include <cstring>

#include "tests/simulation/nodes/ledger.h"
#include "tests/simulation/nodes/world.h"

namespace weft::simulation {
namespace {

constexpr uint64_t kUsualPieces = 600;   // Past two records of strides.
constexpr uint64_t kMostPieces = 20000;  // Past what the uplink's ring holds.

Layout Strided(uint64_t size, uint64_t count, uint64_t extent) {
  const uint64_t step = size + World::Get().Below(extent / count - size + 1);
  const uint64_t start = World::Get().Below(extent - (count - 1) * step - size + 1);
  Layout layout{.stride = Stride{start, size, step, count}};
  for (uint64_t i = 0; i < count; ++i) layout.pieces.push_back({start + i * step, size});
  return layout;
}

// Half of the gaps are empty, so that neighbours merge.
Layout Listed(uint64_t size, uint64_t count, uint64_t extent) {
  World& world = World::Get();
  const bool even = world.OneIn(2);
  const uint64_t gap = extent / count - size;
  const uint64_t least = world.OneIn(8) ? 0 : 1;
  Layout layout;
  for (uint64_t offset = 0, left = size * count; left != 0;) {
    const bool last = layout.pieces.size() + 1 == count;
    const uint64_t wanted = even ? size : least + world.Below(2 * size);
    offset += world.OneIn(2) ? world.Below(gap + 1) : 0;
    layout.pieces.push_back({offset, last ? left : std::min(left, wanted)});
    offset += layout.pieces.back().size;
    left -= layout.pieces.back().size;
  }
  for (size_t i = world.OneIn(4) ? 0 : layout.pieces.size(); i > 1; --i) {
    std::swap(layout.pieces[i - 1], layout.pieces[world.Below(i)]);
  }
  return layout;
}

Layout AnyShape(uint64_t size, uint64_t count, uint64_t extent) {
  const uint64_t dice = World::Get().Below(4);
  if (dice == 0) return Layout::Whole(size * count);
  return dice == 1 ? Strided(size, count, extent) : Listed(size, count, extent);
}

}  // namespace

std::pair<Layout, Layout> Layout::RandomPair(uint64_t extent) {
  World& world = World::Get();
  const uint64_t bytes = extent - extent / 4;
  const uint64_t count =
      std::min(bytes, world.OneIn(64) ? kMostPieces : world.Between(1, kUsualPieces));
  Layout first = AnyShape(bytes / count, count, extent);
  return {std::move(first), AnyShape(bytes / count, count, extent)};
}

void Layout::Fill(MutableBytes memory, uint64_t id) const {
  uint64_t done = 0;
  for (const Piece& piece : pieces) done += piece.size;
  std::vector<std::byte> pattern(std::exchange(done, 0));
  FillPattern(pattern, id);
  for (const auto& [offset, size] : pieces) {
    std::memcpy(memory.data() + offset, pattern.data() + done, size);
    done += size;
  }
}

std::vector<std::byte> Layout::Take(MutableBytes memory) const {
  std::vector<std::byte> bytes;
  for (const auto& [offset, size] : pieces) {
    const MutableBytes piece = memory.subspan(offset, size);
    bytes.insert(bytes.end(), piece.data(), piece.data() + size);
    Wipe(piece);
  }
  return bytes;
}

}  // namespace weft::simulation
