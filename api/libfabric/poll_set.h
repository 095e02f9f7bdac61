#pragma once

#include <rdma/fi_domain.h>

#include <mutex>
#include <vector>

#include "api/libfabric/lifetime.h"

namespace weft::fi {

class FiDomain;

// Polls several completion queues and counters in one call.
class PollSet : public fid_poll {
 public:
  using Fid = fid_poll;

  static int Open(fid_domain* domain, fi_poll_attr* attributes, fid_poll** result);
  int Close();
  int Poll(void** contexts, int count);
  int Add(fid_t member, uint64_t flags);
  int Remove(fid_t member, uint64_t flags);

  // Takes a queue or a counter that is closing out of every set.
  static void Forget(fid_t member);

 private:
  explicit PollSet(FiDomain* domain);

  Use<FiDomain> domain_;
  std::mutex mutex_;
  std::vector<fid_t> members_;
  Listed<PollSet> listed_{this};
};

}  // namespace weft::fi
