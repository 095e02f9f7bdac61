// What releases after 1.17, whose headers we build with, added to libfabric's binary interface.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstdint>

namespace weft::fi {

// Options of fi_getopt and fi_setopt.
enum NewerOption {
  kOptionCudaApiPermitted = 10,
  kOptionMaxMessageSize = 12,
  kOptionMaxTaggedSize = 13,
  kOptionMaxRmaSize = 14,
  kOptionMaxAtomicSize = 15,
  kOptionInjectMessageSize = 16,
  kOptionInjectTaggedSize = 17,
  kOptionInjectRmaSize = 18,
  kOptionInjectAtomicSize = 19,
};

// The program allocates this, so the version that it asked for says whether it has the new field.
struct NewerErrorEntry {
  static constexpr uint32_t kSince = FI_VERSION(1, 20);

  fi_cq_err_entry base;
  fi_addr_t src_addr;
};

// libfabric's core allocates this, so the core's version says which fields it has.
struct NewerDomainAttributes {
  static constexpr uint32_t kAuthKeysSince = FI_VERSION(1, 20);
  static constexpr uint32_t kGroupsSince = FI_VERSION(2, 0);
  static constexpr uint32_t kCounterLimitsSince = FI_VERSION(2, 6);

  fi_domain_attr base;
  size_t max_ep_auth_key;
  uint32_t max_group_id;
  uint64_t max_cntr_value;
  uint64_t max_err_cntr_value;
};

struct NewerAddressVectorOps {
  size_t size;
  decltype(fi_ops_av::insert) insert;
  decltype(fi_ops_av::insertsvc) insertsvc;
  decltype(fi_ops_av::insertsym) insertsym;
  decltype(fi_ops_av::remove) remove;
  decltype(fi_ops_av::lookup) lookup;
  decltype(fi_ops_av::straddr) straddr;
  decltype(fi_ops_av::av_set) av_set;
  int (*insert_auth_key)(fid_av*, const void*, size_t, fi_addr_t*, uint64_t);
  int (*lookup_auth_key)(fid_av*, fi_addr_t, void*, size_t*);
  int (*set_user_id)(fid_av*, fi_addr_t, fi_addr_t, uint64_t);
};

}  // namespace weft::fi
