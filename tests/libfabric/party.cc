#include "tests/libfabric/party.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace weft::testing {
namespace {

uint64_t CapsOf(fi_ep_type type) {
  if (type == FI_EP_DGRAM) return kMessageCaps | FI_SOURCE;
  return type == FI_EP_MSG ? kReliableCaps : kReliableCaps | FI_SOURCE | FI_DIRECTED_RECV;
}

}  // namespace

void Check(ssize_t result, const char* what) {
  if (result < 0) throw std::runtime_error(std::string(what) + ": " + fi_strerror(-result));
}

Info Hints() {
  Info hints(fi_allocinfo());
  hints->fabric_attr->prov_name = strdup("weft");
  return hints;
}

Party::Party(std::string socket, const Options& options)
    : options(options), socket_(std::move(socket)) {
  const Info hints = Hints();
  hints->caps = options.caps != 0 ? options.caps : CapsOf(options.type);
  hints->ep_attr->type = options.type;
  hints->tx_attr->op_flags = options.op_flags;
  if (options.type != FI_EP_DGRAM) {
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = options.order;
  }
  hints->domain_attr->mr_mode = options.mr_mode;
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->data_progress = options.progress;
  Select();
  fi_info* found = nullptr;
  Check(fi_getinfo(options.version, options.node, options.service, options.info_flags, hints.get(),
                   &found),
        "fi_getinfo");
  info.reset(found);
  fabric = Open<fid_fabric>(fi_fabric, info->fabric_attr);
  fi_eq_attr attributes{.flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC};
  eq = Open<fid_eq>(fi_eq_open, fabric, &attributes);
  domain = Open<fid_domain>(fi_domain, fabric, info.get());
}

Party::~Party() {
  for (const size_t kind :
       {FI_CLASS_MR, FI_CLASS_EP, FI_CLASS_PEP, FI_CLASS_POLL, FI_CLASS_CQ, FI_CLASS_CNTR,
        FI_CLASS_AV, FI_CLASS_DOMAIN, FI_CLASS_EQ, FI_CLASS_WAIT, FI_CLASS_FABRIC}) {
    for (size_t i = owned_.size(); i-- > 0;) {
      if (owned_[i]->fclass != kind) continue;
      EXPECT_EQ(Close(owned_[i]), 0) << "closing an object of class " << kind;
    }
  }
  EXPECT_TRUE(owned_.empty());
}

void Party::Select() const { setenv("FI_WEFT_SOCKET", socket_.c_str(), 1); }

int Party::Close(fid* object) {
  const int result = fi_close(object);
  if (result != 0) return result;
  std::erase(owned_, object);
  if (object == reinterpret_cast<fid*>(ep)) ep = nullptr;
  return 0;
}

fid_cq* Party::OpenQueue(fi_cq_attr attributes) {
  return Open<fid_cq>(fi_cq_open, domain, &attributes);
}

fid_cntr* Party::OpenCounter(fi_wait_obj wait, fid_wait* set) {
  fi_cntr_attr attributes{.events = FI_CNTR_EVENTS_COMP, .wait_obj = wait, .wait_set = set};
  return Open<fid_cntr>(fi_cntr_open, domain, &attributes);
}

fid_av* Party::OpenAddresses(fi_av_attr attributes) {
  return Open<fid_av>(fi_av_open, domain, &attributes);
}

fid_wait* Party::OpenWaitSet(fi_wait_obj wait) {
  fi_wait_attr attributes{.wait_obj = wait};
  fid_wait* set = nullptr;
  Check(fi_wait_open(fabric, &attributes, &set), "fi_wait_open");
  Own(&set->fid);
  return set;
}

void Party::OpenEndpoint(fi_info* from) {
  Select();
  const fi_cq_attr queue{
      .size = options.queue_size, .format = options.format, .wait_obj = options.wait};
  if (tx == nullptr) tx = OpenQueue(queue);
  if (rx == nullptr) rx = OpenQueue(queue);
  ep = Open<fid_ep>(fi_endpoint, domain, from != nullptr ? from : info.get());
  if (options.type == FI_EP_MSG) {
    Check(fi_ep_bind(ep, &eq->fid, 0), "binding the event queue");
  } else {
    if (av == nullptr) av = OpenAddresses({.type = options.av_type});
    Check(fi_ep_bind(ep, &av->fid, 0), "binding the address vector");
  }
  Check(fi_ep_bind(ep, &tx->fid, FI_TRANSMIT | options.bind_flags), "binding a queue");
  Check(fi_ep_bind(ep, &rx->fid, FI_RECV | options.bind_flags), "binding a queue");
}

void Party::Listen() {
  Select();
  pep = Open<fid_pep>(fi_passive_ep, fabric, info.get());
  Check(fi_pep_bind(pep, &eq->fid, 0), "fi_pep_bind");
  Check(fi_listen(pep), "fi_listen");
}

fid_cntr* Party::Count(uint64_t flags) {
  fid_cntr* counter = OpenCounter();
  Check(fi_ep_bind(ep, &counter->fid, flags), "binding a counter");
  return counter;
}

Window Party::Expose(void* memory, size_t size, uint64_t access) {
  auto* mr = Open<fid_mr>(fi_mr_reg, domain, memory, size, access, 0, next_key_++, 0);
  const int mode = info->domain_attr->mr_mode;
  const bool is_virtual = mode == FI_MR_BASIC || (mode & FI_MR_VIRT_ADDR) != 0;
  return {mr, is_virtual ? reinterpret_cast<uintptr_t>(memory) : 0, fi_mr_key(mr)};
}

Bytes Party::NameOf(fid* endpoint) {
  Bytes name(FI_NAME_MAX);
  size_t size = name.size();
  Check(fi_getname(endpoint, name.data(), &size), "fi_getname");
  name.resize(size);
  return name;
}

fi_addr_t Party::Insert(const void* name) const {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(av, name, 1, &address, 0, nullptr) != 1) Check(-FI_EINVAL, "fi_av_insert");
  return address;
}

void Party::Progress() const {
  if (tx != nullptr) fi_cq_read(tx, nullptr, 0);
}

}  // namespace weft::testing
