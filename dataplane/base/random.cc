#include "dataplane/base/random.h"

#include <sys/random.h>

#include <cerrno>
#include <iterator>

#include "dataplane/base/check.h"
#include "weft/host_process.h"

namespace weft {
namespace {

// The kernel fills up to 256 bytes whole.
void Fill(void* out, size_t size) {
  const internal::CancellationHeld held;
  while (getrandom(out, size, 0) < 0) WEFT_CHECK(errno == EINTR);
}

}  // namespace

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) Fill(&id, sizeof id);
  return id;
}

uint64_t RandomIds::Next() {
  if (left_ == 0) {
    Fill(ids_, sizeof ids_);
    left_ = std::size(ids_);
  }
  const uint64_t id = ids_[--left_];
  return id != 0 ? id : RandomId();
}

}  // namespace weft
