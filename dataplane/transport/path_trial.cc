#include "dataplane/transport/path_trial.h"

#include <algorithm>

#include "dataplane/transport/wire.h"

namespace weft {
namespace {

constexpr Duration kLongestPause = std::chrono::milliseconds(200);
// After this many rounds, a NAT may be dropping the first flow, so the others are tried beside it.
constexpr size_t kRoundsOnOneFlow = 6;
static_assert(sizeof(wire::TrialHeader) <= PathTrial::kLeastSize);

}  // namespace

void PathTrial::Receive(const PacketRun& run) {
  for (ConstBytes rest = run.bytes; !rest.empty();) {
    const size_t size = std::min<size_t>(run.datagram_size, rest.size());
    ConstBytes datagram = rest.first(size);
    rest = rest.subspan(size);
    wire::TrialHeader header{};
    if (!Take(datagram, header) || header.size != size) continue;
    const auto path = std::ranges::find(paths_, header.path, &SizedPath::name);
    if (path == paths_.end()) continue;
    const auto shown =
        static_cast<Progress>(std::min(header.progress + 1, static_cast<int>(Progress::kBothKnow)));
    const bool is_news = shown > path->progress;
    if (is_news) path->progress = shown;
    if (is_news || header.asks != 0) Send(*path, /*asks=*/false);
  }
}

Instant PathTrial::Poll(Instant now) {
  const auto is_open = [](const SizedPath& path) { return path.progress != Progress::kBothKnow; };
  if (now >= end_ || std::ranges::none_of(paths_, is_open)) return kNever;
  if (now >= next_round_) {
    ++rounds_;
    for (const SizedPath& path : paths_) {
      if (!is_open(path)) continue;
      if (rounds_ == kRoundsOnOneFlow) path.link->RenewFlows();
      Send(path, /*asks=*/true);
    }
    next_round_ = now + pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
  }
  return std::min(next_round_, end_);
}

void PathTrial::Send(const SizedPath& path, bool asks) const {
  const wire::TrialHeader header{
      .packet = wire::PacketHeader::Make(kWireVersion, wire::PacketKind::kTrial, 0, 0, remote_id_),
      .size = path.datagram_size,
      .path = path.name,
      .progress = static_cast<uint8_t>(path.progress),
      .asks = static_cast<uint8_t>(asks)};
  std::vector<std::byte> datagram(path.datagram_size);
  wire::Put(datagram.data(), header);
  OutgoingBurst burst{datagram, path.datagram_size};
  path.link->Send(path.to, {&burst, 1});
  if (const size_t others = path.link->flows() - 1; others != 0 && rounds_ > kRoundsOnOneFlow) {
    path.link->Send(path.to.OnFlow(1 + rounds_ % others), {&burst, 1});
  }
}

}  // namespace weft
