#include "service/resources/storage/transparent_huge_pages.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>

#include "dataplane/base/bytes.h"
#include "dataplane/base/memory.h"

namespace weft::resources {
namespace {

constexpr uint64_t kTransparentPageBytes = 2 * kMiB;
// The kernel may compact memory before it fails, which is slow, and soon fails again.
constexpr int kMostFailures = 4;

}  // namespace

void AllocateTransparentHugePages(int fd, uint64_t begin, uint64_t end) {
  uint64_t page = RoundUp(begin, kTransparentPageBytes);
  if (page + kTransparentPageBytes > end) return;
  // This mapping goes again, so that the pages count as the gateway's only once it uses them.
  const Result<Mapping> mapping = Mapping::Map(fd, end);
  if (!mapping.ok()) return;
  for (int failures = 0; page + kTransparentPageBytes <= end && failures < kMostFailures;
       page += kTransparentPageBytes) {
    // The kernel collapses only a range that lies within the file and has a page.
    if (fallocate(fd, 0, static_cast<off_t>(page + kTransparentPageBytes - 1), 1) != 0 ||
        madvise(mapping->data() + page, kTransparentPageBytes, MADV_COLLAPSE) != 0) {
      ++failures;
    }
  }
}

}  // namespace weft::resources
