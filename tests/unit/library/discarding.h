#pragma once

#include <sys/mman.h>

#include "dataplane/base/memory.h"

namespace weft {

inline constexpr char kKeepsPages[] = "MADV_REMOVE does nothing here, as under qemu-user";

inline bool SystemDiscardsPages() {
  constexpr size_t kLargestPage = 64 * kKiB;
  const UniqueFd file = CreateSealedMemory("probe", kLargestPage).OrThrow();
  const Mapping memory = Mapping::Map(file.get(), kLargestPage).OrThrow();
  *memory.data() = std::byte{1};
  madvise(memory.data(), kLargestPage, MADV_REMOVE);
  return *memory.data() == std::byte{0};
}

}  // namespace weft
