#pragma once

#include "dataplane/base/bytes.h"

namespace weft {

inline bool Overlap(ConstBytes some, ConstBytes others) {
  return some.data() < others.data() + others.size() && others.data() < some.data() + some.size();
}

}  // namespace weft
