#include "tests/simulation/nodes/sandbox.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <new>
#include <utility>
#include <vector>

#include "dataplane/base/check.h"

// The bounds of the program's variables, from the linker.
extern "C" std::byte __data_start[], _end[];  // NOLINT(readability-identifier-naming)

namespace weft::simulation {
namespace {

constexpr size_t kStackBytes = 256 * kKiB;
// Of one block. More were a long run's, and cost less to give back than to zero again and again.
constexpr size_t kMostBytesKept = 3 * kMiB;

// Address space in equal slots, handed out in order. So a slot serves much the same purpose in each
// seed, and has its pages where they are wanted.
struct Shelf {
  void Reserve() {
    void* memory = mmap(nullptr, slot_bytes * slots, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    WEFT_CHECK(memory != MAP_FAILED);  // NOLINT(performance-no-int-to-ptr)
    madvise(memory, slot_bytes * slots, MADV_NOHUGEPAGE);
    base = static_cast<std::byte*>(memory);
  }
  std::byte* Take() {
    WEFT_CHECK(taken < slots);
    return base + slot_bytes * taken++;
  }
  bool Holds(const void* address) const {
    const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
    return base != nullptr && offset < slot_bytes * slots;
  }

  size_t slot_bytes;
  size_t slots;
  size_t taken = 0;
  std::byte* base = nullptr;
};

constinit Shelf small_blocks{.slot_bytes = 4 * kMiB, .slots = 1024};
constinit Shelf large_blocks{.slot_bytes = kLargestBlock, .slots = 384};
constinit Shelf link_buffers{.slot_bytes = 4 * kMiB, .slots = 1024};
constinit Shelf heap{.slot_bytes = 4096 * kMiB, .slots = 1};

// Sizes are powers of two. Each allocation follows a byte that holds its order.
class Allocator {
 public:
  void Open(std::byte* memory) { next_ = memory; }
  bool is_open() const { return next_ != nullptr; }

  void* Allocate(size_t size, size_t alignment) {
    const int order = std::bit_width(std::max(size, sizeof(void*)) - 1);
    void*& first = free_[order];
    if (first != nullptr && reinterpret_cast<uintptr_t>(first) % alignment == 0) {
      return std::exchange(first, *static_cast<void**>(first));
    }
    std::byte* memory = heap.base + RoundUp(next_ + 1 - heap.base, alignment);
    next_ = memory + (size_t{1} << order);
    WEFT_CHECK(heap.Holds(next_));
    memory[-1] = static_cast<std::byte>(order);
    return memory;
  }

  void Free(void* memory) {
    void*& first = free_[static_cast<uint8_t*>(memory)[-1]];
    *static_cast<void**>(memory) = std::exchange(first, memory);
  }

 private:
  std::byte* next_ = nullptr;
  std::array<void*, 64> free_{};
};

constinit Allocator allocator;

void* New(size_t size, size_t alignment) {
  if (allocator.is_open()) return allocator.Allocate(size, alignment);
  void* memory = std::aligned_alloc(alignment, RoundUp(size + 1, alignment));
  WEFT_CHECK(memory != nullptr);
  return memory;
}

void Delete(void* memory) { heap.Holds(memory) ? allocator.Free(memory) : std::free(memory); }

void Zero(MutableBytes block) {
  const auto page = static_cast<size_t>(getpagesize());
  std::vector<unsigned char> resident(RoundUp(block.size(), page) / page);
  WEFT_CHECK(mincore(block.data(), block.size(), resident.data()) == 0);
  size_t kept = 0;
  size_t done = 0;
  while (kept < kMostBytesKept) {
    const void* found = std::memchr(resident.data() + done, 1, resident.size() - done);
    if (found == nullptr) break;
    const size_t next = static_cast<const unsigned char*>(found) - resident.data();
    // What is not resident may be in swap.
    if (next != done) madvise(block.data() + done * page, (next - done) * page, MADV_DONTNEED);
    std::memset(block.data() + next * page, 0, page);
    kept += page;
    done = next + 1;
  }
  madvise(block.data() + done * page, (resident.size() - done) * page, MADV_DONTNEED);
}

// Every mapping of a file is the same block, as there is one address space for all.
void* BlockOfFile(int fd) {
  static std::map<ino_t, MutableBytes> blocks;
  struct stat file {};
  WEFT_CHECK(fstat(fd, &file) == 0);
  MutableBytes& block = blocks[file.st_ino];
  if (block.empty()) block = TakeBlock(file.st_size);
  return block.data();
}

}  // namespace

MutableBytes TakeBlock(size_t size) {
  WEFT_CHECK(size <= kLargestBlock);
  Shelf& shelf = size <= small_blocks.slot_bytes ? small_blocks : large_blocks;
  const MutableBytes block(shelf.Take(), size);
  Zero(block);
  return block;
}

int RunInSandbox(const std::function<void()>& body) {
  for (Shelf* shelf : {&small_blocks, &large_blocks, &link_buffers, &heap}) {
    if (shelf->base == nullptr) shelf->Reserve();
  }
  const std::vector<std::byte> variables(__data_start, _end);
  alignas(kCacheLine) std::byte stack[kStackBytes];
  const auto enter = [](void* function) -> int {
    allocator.Open(heap.Take());
    (*static_cast<const std::function<void()>*>(function))();
    _exit(0);
  };
  const pid_t child = clone(enter, std::end(stack), CLONE_VM | CLONE_VFORK | SIGCHLD,
                            const_cast<std::function<void()>*>(&body));
  int status = 0;
  WEFT_CHECK(child > 0 && waitpid(child, &status, 0) == child);
  std::memcpy(__data_start, variables.data(), variables.size());
  return status;
}

}  // namespace weft::simulation

using weft::simulation::Delete;
using weft::simulation::New;

void* operator new(size_t size) { return New(size, alignof(std::max_align_t)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return New(size, std::max(static_cast<size_t>(alignment), alignof(std::max_align_t)));
}
void operator delete(void* memory) noexcept { Delete(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { Delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { Delete(memory); }

// The linker's --wrap sends the program's own calls here.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void* __real_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset);

void* __wrap_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  using weft::simulation::link_buffers;
  if (fd >= 0) return static_cast<std::byte*>(weft::simulation::BlockOfFile(fd)) + offset;
  if ((flags & MAP_NORESERVE) != 0 || protection == PROT_NONE)
    return __real_mmap(address, size, protection, flags, fd, offset);
  // Only a link's buffers are mapped like this, and they are written before they are read.
  WEFT_CHECK(size <= link_buffers.slot_bytes);
  return link_buffers.Take();
}

void* __real_mremap(void* address, size_t size, size_t new_size, int flags, ...);

// A block is as long as its file already.
void* __wrap_mremap(void* address, size_t size, size_t new_size, int flags, ...) {
  const bool is_block = weft::simulation::small_blocks.Holds(address) ||
                        weft::simulation::large_blocks.Holds(address);
  return is_block ? address : __real_mremap(address, size, new_size, flags);
}

int __wrap_munmap(void* /*address*/, size_t /*size*/) { return 0; }

int __wrap_fallocate(int /*fd*/, int /*mode*/, off_t /*offset*/, off_t /*size*/) { return 0; }
}
// NOLINTEND(readability-identifier-naming)
