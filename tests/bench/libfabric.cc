// Tagged loops on any libfabric provider, for what fi_pingpong does not measure: --loop=stream or
// calls.

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "absl/flags/flag.h"
#include "tests/bench/message_loops.h"
#include "tests/bench/pair.h"

ABSL_FLAG(std::string, provider, "shm", "The provider, such as shm, tcp or udp;ofi_rxd");
ABSL_FLAG(std::string, fabric_domain, "", "The provider's domain, such as a network interface");

namespace weft::bench {
namespace {

// Apart from Check, so that the timed loops pay only for a comparison.
[[noreturn, gnu::noinline]] void Fail(ssize_t result, const char* what) {
  throw std::runtime_error(std::string(what) + ": " + fi_strerror(-result));
}

void Check(ssize_t result, const char* what) {
  if (result < 0) Fail(result, what);
}

struct CloseFid {
  template <typename Fid>
  void operator()(Fid* object) const {
    fi_close(&object->fid);
  }
};
template <typename Fid>
using Owned = std::unique_ptr<Fid, CloseFid>;
using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

// Calls one of libfabric's functions that end in (Fid** result, void* context).
template <typename Fid, typename Function, typename... Arguments>
Owned<Fid> Open(const char* what, Function function, Arguments... arguments) {
  Fid* object = nullptr;
  Check(function(arguments..., &object, nullptr), what);
  return Owned<Fid>(object);
}

Info FindProvider() {
  const Info hints(fi_allocinfo(), fi_freeinfo);
  hints->caps = FI_TAGGED;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  // Promising one thread spares the provider its locks.
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup(absl::GetFlag(FLAGS_provider).c_str());
  if (const std::string domain = absl::GetFlag(FLAGS_fabric_domain); !domain.empty()) {
    hints->domain_attr->name = strdup(domain.c_str());
  }
  fi_info* found = nullptr;
  Check(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &found), "fi_getinfo");
  return {found, fi_freeinfo};
}

class Messenger {
 public:
  Messenger(size_t size, bool inject)
      : outgoing_(Touch(MapMemory(size)).data()), incoming_(Touch(MapMemory(size)).data()) {
    fi_av_attr av_attributes{.type = FI_AV_TABLE};
    fi_cq_attr cq_attributes{.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_NONE};
    fabric_ = Open<fid_fabric>("fi_fabric", fi_fabric, info_->fabric_attr);
    domain_ = Open<fid_domain>("fi_domain", fi_domain, fabric_.get(), info_.get());
    addresses_ = Open<fid_av>("fi_av_open", fi_av_open, domain_.get(), &av_attributes);
    queue_ = Open<fid_cq>("fi_cq_open", fi_cq_open, domain_.get(), &cq_attributes);
    endpoint_ = Open<fid_ep>("fi_endpoint", fi_endpoint, domain_.get(), info_.get());
    Check(fi_ep_bind(endpoint_.get(), &addresses_->fid, 0), "fi_ep_bind");
    Check(fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    Check(fi_enable(endpoint_.get()), "fi_enable");
    inject_size_ = inject ? info_->tx_attr->inject_size : 0;
  }

  std::string Name() const {
    std::array<char, 256> name{};
    size_t name_size = name.size();
    Check(fi_getname(&endpoint_->fid, name.data(), &name_size), "fi_getname");
    return {name.data(), name_size};
  }

  void Connect(const std::string& name) {
    Check(fi_av_insert(addresses_.get(), name.data(), 1, &peer_, 0, nullptr), "fi_av_insert");
  }

  void Send(size_t size) {
    // Injection is the fastest way to send, but only a completion makes the stream's last message,
    // of one byte, sure to be progressed.
    if (size > 1 && size <= inject_size_) {
      Post([&] { return fi_tinject(endpoint_.get(), outgoing_, size, peer_, kTag); });
      return;
    }
    Post([&] { return fi_tsend(endpoint_.get(), outgoing_, size, nullptr, peer_, kTag, this); });
    ++sends_in_flight;
  }

  void Receive(size_t size) {
    Post([&] {
      return fi_trecv(endpoint_.get(), incoming_, size, nullptr, FI_ADDR_UNSPEC, kTag, 0, this);
    });
    ++receives_in_flight;
  }

  void Progress() {
    std::array<fi_cq_msg_entry, kWindow> entries;
    const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return;
    Check(count, "fi_cq_read");
    for (const fi_cq_msg_entry& entry : std::span(entries).first(count)) {
      --((entry.flags & FI_RECV) != 0 ? receives_in_flight : sends_in_flight);
    }
  }

  uint64_t sends_in_flight = 0;
  uint64_t receives_in_flight = 0;

 private:
  template <typename Call>
  void Post(Call call) {
    ssize_t result = call();
    for (; result == -FI_EAGAIN; result = call()) Progress();
    Check(result, "posting an operation");
  }

  std::byte* outgoing_;
  std::byte* incoming_;
  Info info_ = FindProvider();
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> queue_;
  Owned<fid_ep> endpoint_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  size_t inject_size_ = 0;
};

void Run(const Workload& workload) {
  if (workload.loop == "calls") {
    // Every send has a completion, as in libweft.cc.
    Messenger from(workload.size, /*inject=*/false);
    Messenger to(workload.size, /*inject=*/false);
    return MeasureCalls(workload, from, to);
  }
  if (workload.loop != "stream") throw std::invalid_argument("--loop must be stream or calls");
  const Side side;
  Messenger messenger(workload.size, /*inject=*/true);
  messenger.Connect(side.Exchange(messenger.Name()));
  Measure(side, workload,
          [&](uint64_t count) { Stream(messenger, side.active(), workload.size, count); });
  side.Barrier();
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
