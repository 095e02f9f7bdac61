#pragma once

#include <utility>

#include "weft/status.h"

namespace weft {

// How far an endpoint has come in closing. A *closing* endpoint refuses calls, but still sends what
// it has accepted. A *closed* one takes no part any more.
class CloseState {
 public:
  bool closing() const { return !closing_.ok(); }
  bool closed() const { return !closed_.ok(); }
  const Status& why_closed() const { return closed_; }
  Status CheckOpen() const { return closed() ? closed_ : closing_; }

  void BeginClosing(Status reason) { closing_ = std::move(reason); }
  void Close(Status reason) { closed_ = std::move(reason); }

 private:
  Status closing_;
  Status closed_;
};

}  // namespace weft
