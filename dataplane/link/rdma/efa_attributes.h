// Two structs of libefa, with fields that newer versions have in place of reserved bytes. With
// these, one build uses what the library that it runs on offers, whichever headers it was made
// with.
#pragma once

#include <infiniband/efadv.h>

#include <cstdint>

namespace weft {

struct EfaDeviceAttributes {
  int Query(ibv_context* context) {
    return efadv_query_device(context, reinterpret_cast<efadv_device_attr*>(this), sizeof *this);
  }

  uint64_t mask = 0;
  uint32_t max_send_depth = 0;
  uint32_t max_receive_depth = 0;
  uint16_t max_send_spans = 0;
  uint16_t max_receive_spans = 0;
  uint16_t inline_size = 0;
  uint16_t wide_inline_size = 0;  // It is 0 before rdma-core 63.
  uint32_t capabilities = 0;
  uint32_t max_rdma_size = 0;
};

struct EfaQueuePairAttributes {
  static constexpr uint8_t kLowLatency = 8;

  ibv_qp* Create(ibv_context* context, ibv_qp_init_attr_ex common) {
    return efadv_create_qp_ex(context, &common, reinterpret_cast<efadv_qp_init_attr*>(this),
                              sizeof *this);
  }

  uint64_t mask = 0;
  uint32_t type = EFADV_QP_DRIVER_TYPE_SRD;
  uint16_t flags = 0;
  uint8_t service_level = 0;  // rdma-core before 55, and older parts, refuse any other.
  uint8_t reserved = 0;
};

}  // namespace weft
