// What one libfabric program holds, opened through the C API alone. Failures throw.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace weft::testing {

inline constexpr uint32_t kVersion = FI_VERSION(1, 17);
inline constexpr uint64_t kMessageCaps = FI_MSG | FI_TAGGED | FI_MULTI_RECV;
inline constexpr uint64_t kReliableCaps =
    kMessageCaps | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_TRIGGER | FI_FENCE;
inline constexpr int kVirtualAddresses = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

using Bytes = std::vector<uint8_t>;

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

// Throws if `result` is a negative error code.
void Check(ssize_t result, const char* what);

// Hints that name the provider and nothing else.
Info Hints();

struct Options {
  uint32_t version = kVersion;
  fi_ep_type type = FI_EP_RDM;
  uint64_t caps = 0;  // Default: all that the type has.
  int mr_mode = 0;
  fi_av_type av_type = FI_AV_TABLE;
  fi_cq_format format = FI_CQ_FORMAT_TAGGED;
  fi_wait_obj wait = FI_WAIT_NONE;
  size_t queue_size = 0;
  uint64_t bind_flags = 0;
  uint64_t op_flags = 0;
  uint64_t order = FI_ORDER_SAS;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_progress progress = FI_PROGRESS_MANUAL;
  const char* node = nullptr;
  const char* service = nullptr;
  uint64_t info_flags = 0;
};

// Memory that is open to peers, and how they name it.
struct Window {
  fid_mr* mr = nullptr;
  uint64_t address = 0;
  uint64_t key = 0;
};

class Party {
 public:
  // Opens the fabric, its event queue and the domain, on the gateway at `socket`.
  Party(std::string socket, const Options& options);
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  // Every object must close without an error.
  ~Party();

  // Points the provider at this party's gateway.
  void Select() const;

  // Calls a function that ends in (Fid** result, void* context). The party closes the result.
  template <typename Fid, typename Function, typename... Arguments>
  Fid* Open(Function function, Arguments... arguments) {
    Fid* object = nullptr;
    Check(function(arguments..., &object, this), "opening an object");
    Own(&object->fid);
    return object;
  }
  void Own(fid* object) { owned_.push_back(object); }
  // Returns what fi_close does, and forgets the object if that is 0.
  int Close(fid* object);

  fid_cq* OpenQueue(fi_cq_attr attributes);
  fid_cntr* OpenCounter(fi_wait_obj wait = FI_WAIT_UNSPEC, fid_wait* set = nullptr);
  fid_av* OpenAddresses(fi_av_attr attributes);
  fid_wait* OpenWaitSet(fi_wait_obj wait);
  // Makes `ep` and binds it, first opening the queues that are still null. It is not yet enabled.
  void OpenEndpoint(fi_info* from = nullptr);
  // Makes `pep`.
  void Listen();
  // Makes a counter for `flags` of `ep`.
  fid_cntr* Count(uint64_t flags);
  Window Expose(void* memory, size_t size, uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE);

  static Bytes NameOf(fid* endpoint);
  fi_addr_t Insert(const void* name) const;
  // Advances the endpoint, and takes nothing from its queues.
  void Progress() const;

  const Options options;
  Info info;
  fid_fabric* fabric = nullptr;
  fid_eq* eq = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* tx = nullptr;
  fid_cq* rx = nullptr;
  fid_ep* ep = nullptr;
  fid_pep* pep = nullptr;
  fi_addr_t peer = FI_ADDR_UNSPEC;

 private:
  std::string socket_;
  std::vector<fid*> owned_;
  uint64_t next_key_ = 100;
};

}  // namespace weft::testing
