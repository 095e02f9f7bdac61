#include "dataplane/transport/dispatch.h"

#include <algorithm>

#include "dataplane/transport/wire.h"

namespace weft {
namespace {

bool PeekHeader(ConstBytes datagram, wire::PacketHeader& header) {
  return Take(datagram, header) && header.version() == kWireVersion;
}

}  // namespace

std::optional<PacketRun> TakeRun(IncomingBurst& burst) {
  std::optional<PacketRun> run;
  while (!burst.bytes.empty() && burst.datagram_size != 0) {
    const size_t size = std::min<size_t>(burst.datagram_size, burst.bytes.size());
    wire::PacketHeader header{};
    const bool ours = PeekHeader(burst.bytes.first(size), header);
    const bool is_reset = header.kind() == wire::PacketKind::kReset;
    const bool is_trial = header.kind() == wire::PacketKind::kTrial;
    if (run) {
      if (!ours || header.connection_id != run->connection_id || is_reset != run->is_reset ||
          is_trial != run->is_trial)
        break;
      run->bytes = {run->bytes.data(), run->bytes.size() + size};
    } else if (ours) {
      run = PacketRun{header.connection_id, is_reset, burst.bytes.first(size), burst.datagram_size,
                      is_trial};
    }
    burst.bytes = burst.bytes.subspan(size);
  }
  return run;
}

void SendReset(const PacketRun& run, Link& link, const LinkAddress& to) {
  wire::PacketHeader cause{};
  if (run.is_reset || run.bytes.size() <= sizeof cause || !PeekHeader(run.bytes, cause) ||
      cause.kind() == wire::PacketKind::kGoodbye || cause.kind() == wire::PacketKind::kTrial) {
    return;
  }
  const auto reset =
      wire::PacketHeader::Make(cause.version(), wire::PacketKind::kReset, 0, 0, run.connection_id);
  OutgoingBurst burst{AsBytes(reset), sizeof reset};
  link.Send(to, {&burst, 1});
}

}  // namespace weft
