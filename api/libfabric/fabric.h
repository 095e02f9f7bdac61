#pragma once

#include <rdma/fabric.h>

#include <string>

#include "api/libfabric/lifetime.h"

namespace weft::fi {

// A fabric is only a name, since each domain and passive endpoint attaches to the gateway by
// itself.
class Fabric : public fid_fabric, public Used {
 public:
  using Fid = fid_fabric;

  static int Open(fi_fabric_attr* attributes, fid_fabric** result, void* context);
  int Close();
  int TryWait(fid_t* descriptors, int count);

  const std::string& name() const { return name_; }

 private:
  Fabric(const fi_fabric_attr& attributes, void* context);

  std::string name_;
  Listed<Fabric> listed_{this};
};

}  // namespace weft::fi
