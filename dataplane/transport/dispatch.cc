#include "dataplane/transport/dispatch.h"

namespace weft {

void SendReset(const PacketRun& run, Link& link, const LinkAddress& to) {
  wire::PacketHeader cause{};
  ConstBytes body = run.bytes;
  if (run.is_reset || !wire::Get(body, cause) || body.empty() || cause.version() != kWireVersion ||
      cause.kind() == wire::PacketKind::kGoodbye || cause.kind() == wire::PacketKind::kTrial) {
    return;
  }
  const auto reset =
      wire::PacketHeader::Make(cause.version(), wire::PacketKind::kReset, 0, 0, run.connection_id);
  OutgoingBurst burst{AsBytes(reset), sizeof reset};
  link.Send(to, {&burst, 1});
}

}  // namespace weft
