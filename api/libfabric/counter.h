#pragma once

#include <rdma/fi_domain.h>

#include <atomic>
#include <cstdint>

#include "api/libfabric/lifetime.h"
#include "api/libfabric/wait.h"
#include "weft/completion.h"

namespace weft::fi {

class FiDomain;

class FiCounter final : public fid_cntr, public FiWaitable, public Used {
 public:
  using Fid = fid_cntr;
  static constexpr size_t kClass = FI_CLASS_CNTR;

  static int Open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result, void* context);
  int Close();
  int Control(int command, void* argument);
  uint64_t Read();
  uint64_t ReadErrors();
  int Add(uint64_t amount);
  int Set(uint64_t value);
  int AddErrors(uint64_t amount);
  int SetErrors(uint64_t value);
  int Wait(uint64_t threshold, int timeout);

  bool TakeNews() override;
  bool Arm() override;
  // Poll sets ask this. Changes that the program made itself do not count.
  bool ChangedSincePoll();

  // Notes that a memory region is bound to the counter, which then advances all endpoints of the
  // domain.
  void NoteRegion();

  FiDomain* domain() const { return domain_.get(); }
  CompletionCounter& library() { return library_; }

 private:
  // Both counts as someone last saw them.
  struct Sighting {
    std::atomic<uint64_t> count = 0;
    std::atomic<uint64_t> errors = 0;
  };

  FiCounter(FiDomain* domain, const fi_cntr_attr& attributes, void* context);
  bool Update(Sighting& sighting);
  uint64_t AdvanceAndRead();
  Status WaitAdvancing(uint64_t threshold, const Deadline& deadline);

  Use<FiDomain> domain_;
  CompletionCounter library_;
  DescriptorWatch watch_;
  std::atomic<bool> advances_domain_ = false;
  std::atomic<uint64_t> last_read_ = 0;
  // This is the error count that the program last saw. The library's own record would also count
  // what wait and poll sets have seen.
  std::atomic<uint64_t> errors_shown_ = 0;
  Sighting by_sleeper_;
  Sighting by_poll_set_;
};

}  // namespace weft::fi
