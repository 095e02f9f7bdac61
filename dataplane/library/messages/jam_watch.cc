#include "dataplane/library/messages/jam_watch.h"

#include <utility>

#include "dataplane/base/text.h"
#include "dataplane/base/warning.h"

namespace weft {

std::string DescribeJam(std::string_view endpoint, uint64_t messages) {
  return Concat(endpoint, " holds ", messages,
                " unexpected messages, so its senders have stopped and a wait may never end: "
                "receive those first, or raise the fabric's max_unexpected_messages");
}

Instant JamWatch::Tick(Instant now, std::string_view endpoint, uint64_t messages,
                       Duration patience) {
  if (std::exchange(messages_, messages) != messages) {
    due_ = messages == 0 ? kNever : After(now, patience);
  } else if (now >= due_) {
    due_ = kNever;
    WarnProgram(DescribeJam(endpoint, messages));
  }
  return due_;
}

}  // namespace weft
