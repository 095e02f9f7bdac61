#pragma once

#include <cstdint>
#include <memory>

#include "dataplane/base/bytes.h"
#include "dataplane/link/rdma/protection_domain.h"
#include "dataplane/link/rdma/rdma_fabric.h"

namespace weft {

// A link's registered memory: buffers of one datagram each. Those for sending come first.
class LinkBuffers {
 public:
  // Makes as many as `options` ask, or fewer if the device or the memlock limit has no room for
  // them.
  static Result<std::unique_ptr<LinkBuffers>> Create(std::shared_ptr<ProtectionDomain> domain,
                                                     const RdmaOptions& options);
  LinkBuffers(const LinkBuffers&) = delete;
  LinkBuffers& operator=(const LinkBuffers&) = delete;
  ~LinkBuffers();

  uint32_t send_count() const { return send_count_; }
  uint32_t receive_count() const { return receive_count_; }
  // What the device writes before a datagram that it receives.
  uint32_t receive_prefix() const { return receive_prefix_; }
  uint32_t buffer_size() const { return buffer_size_; }
  uint32_t key() const { return key_; }
  std::byte* at(size_t index) const { return memory_ + index * buffer_size_; }

 private:
  explicit LinkBuffers(std::shared_ptr<ProtectionDomain> domain) : domain_(std::move(domain)) {}

  uint64_t size() const;
  bool Halve();
  int MapAndRegister();

  std::shared_ptr<ProtectionDomain> domain_;
  uint32_t send_count_ = 0;
  uint32_t receive_count_ = 0;
  uint32_t receive_prefix_ = 0;
  uint32_t buffer_size_ = 0;
  uint32_t key_ = 0;
  std::byte* memory_ = nullptr;
  ibv_mr* registered_ = nullptr;
};

}  // namespace weft
