#include "dataplane/library/core/op.h"

#include <utility>

namespace weft {

void Op::Clear() {
  payload.Clear();
  options = {};
  outcome = {};
  exchange = {};
  order = {};
  multi_receive = {};
  if (rma == nullptr || operation <= Operation::kReceive) return;
  Recycle(rma->ranges);
  Recycle(rma->inputs);
  Recycle(rma->bytes);
  *rma = {.ranges = std::move(rma->ranges),
          .inputs = std::move(rma->inputs),
          .bytes = std::move(rma->bytes)};
}

}  // namespace weft
