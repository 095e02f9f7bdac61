#include "dataplane/gateway/fairness/pull_pacer.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// These bound the windows' total, whatever size the socket's buffer has.
constexpr uint64_t kLeastTotalWindow = 128 * kKiB;
constexpr uint64_t kLargestTotalWindow = 2 * kMiB;
// Beyond what the network's queue holds, losses would set the shares instead of the windows.
constexpr uint64_t kContendedTotalWindow = 512 * kKiB;
// Even the lightest domain keeps a few datagrams under way.
constexpr uint64_t kLeastWindow = 16 * kKiB;
// A window refills in parts, so that it never runs empty while it waits for a turn.
constexpr uint64_t kTurnsPerWindow = 8;
// A new pull asks its source for only this fraction of a window, as it may never move.
constexpr uint64_t kFirstRequestsPerWindow = 8;
// Windows hold this many times what their path does, so that the rate can grow.
constexpr uint64_t kPathsPerWindow = 2;
// RDMA reads fill no socket buffer, and their links are that much faster.
constexpr uint64_t kReadWindowFactor = 64;

}  // namespace

// The total stays below what the connections would ask for, since those divide the capacity evenly.
PullPacer::PullPacer(FairQueue& pulled, FairQueue& local, size_t receive_capacity, Owner& owner)
    : pulled_(pulled),
      local_(local),
      total_window_(
          std::clamp<uint64_t>(receive_capacity / 2, kLeastTotalWindow, kLargestTotalWindow)),
      owner_(owner) {}

uint64_t PullPacer::Allow(Instant now, const PacedPull& pull, uint64_t wanted, uint64_t rest) {
  Share& domain = *pull.domain;
  FairQueue& queue = QueueOf(pull);
  const bool source_paces = !unpaced_peers_.contains(pull.peer);
  const auto known = pulls_.empty() ? pulls_.end() : pulls_.find(pull.id);
  if (known == pulls_.end() && !source_paces && queue.IsOpenTo(now, domain)) [[likely]] {
    queue.Charge(now, domain, wanted);
    domain.Count(queue.direction(), wanted);
    return wanted;
  }
  PacedBytes& progress = known == pulls_.end() ? Add(pull) : known->second;
  progress.window->bytes_in_path = pull.bytes_in_path;
  // The source is charged for each turn that it gives, used or not. So a pull asks only a window
  // ahead, and less until it has shown that it moves.
  const uint64_t window = total_window_ * (pull.peer_serves_reads ? kReadWindowFactor : 1) +
                          kPathsPerWindow * pull.bytes_in_path;
  const uint64_t most = std::clamp(pull.length - rest, window / kFirstRequestsPerWindow, window);
  const uint64_t ahead = progress.awaiting_source + progress.awaiting_queue + progress.allowed;
  const uint64_t more = ahead > most / 2 ? 0 : std::max(std::min(rest, most), ahead) - ahead;
  if (more != 0 && source_paces) {
    progress.awaiting_source += more;
    unsent_requests_.emplace_back(pull.id, more);
  } else {
    MakeReady(progress, more);
  }
  const uint64_t bytes = std::min(wanted, progress.allowed);
  progress.allowed -= bytes;
  domain.Count(queue.direction(), bytes);
  return bytes;
}

PullPacer::PacedBytes& PullPacer::Add(const PacedPull& pull) {
  WindowsOfDomain& windows = windows_[pull.domain->parent.get()][pull.domain.get()];
  Window& window = windows.try_emplace(pull.peer, pull, QueueOf(pull)).first->second;
  if (window.pulls++ == 0) {
    window.queue.turns().OpenWindow(*pull.domain);
    window.queue_entry.serve = [this, &window](Instant now, uint64_t most) {
      return Serve(now, window, most);
    };
  }
  return pulls_[pull.id] = {.id = pull.id, .window = &window};
}

size_t PullPacer::SendRequests() {
  for (const auto& [id, bytes] : unsent_requests_) {
    if (pulls_.contains(id)) owner_.RequestTurn(id, bytes);
  }
  unsent_requests_.clear();
  return 1;
}

void PullPacer::SetPeerPaces(PeerIdentity peer, bool paces) {
  if (paces) {
    unpaced_peers_.erase(peer);
  } else {
    unpaced_peers_.insert(peer);
  }
}

void PullPacer::OnTurn(PeerIdentity peer, RequestId id, uint64_t bytes) {
  const auto found = pulls_.find(id);
  if (found == pulls_.end() || found->second.window->peer != peer) return;
  PacedBytes& pull = found->second;
  bytes = std::min(bytes, pull.awaiting_source);
  pull.awaiting_source -= bytes;
  MakeReady(pull, bytes);
}

void PullPacer::MakeReady(PacedBytes& pull, uint64_t bytes) {
  if (bytes == 0) return;
  pull.awaiting_queue += bytes;
  pull.window->ready.Include(pull);
  EnqueueIfRoom(*pull.window);
}

void PullPacer::EnqueueIfRoom(Window& window) {
  if (!window.ready.empty() && window.unsettled < window.size) window.queue.Add(window.queue_entry);
}

uint64_t PullPacer::SizeOf(Instant now, const Window& window) const {
  const Share& domain = *window.queue_entry.domain();
  const WindowsOfFabric& siblings = windows_.at(domain.parent.get());
  const uint64_t total = window.queue.IsContended(now)
                             ? std::min(total_window_, kContendedTotalWindow)
                             : total_window_;
  const NodeTurns& turns = window.queue.turns();
  const uint64_t size = std::max(turns.PartOfWindow(domain, total), kLeastWindow);
  if (window.serves_reads) return size * kReadWindowFactor;

  // The fabric's domains share one connection to the peer.
  const auto weight_of = [&](const Share& of) {
    return static_cast<double>(of.weight) / turns.WindowsOf(of);
  };
  double weight_on_path = 0;
  for (const auto& [sibling, windows] : siblings) {
    if (windows.contains(window.peer)) weight_on_path += weight_of(*sibling);
  }
  return size + static_cast<uint64_t>(kPathsPerWindow * window.bytes_in_path * weight_of(domain) /
                                      weight_on_path);
}

uint64_t PullPacer::Serve(Instant now, Window& window, uint64_t most) {
  if (window.ready.empty()) return 0;
  window.size = SizeOf(now, window);
  PacedBytes& pull = *window.ready.first();
  const uint64_t bytes = std::min({most, window.size / kTurnsPerWindow, pull.awaiting_queue});
  pull.awaiting_queue -= bytes;
  pull.allowed += bytes;
  pull.unsettled += bytes;
  window.unsettled += bytes;
  window.bytes_of_first += bytes;
  if (pull.awaiting_queue == 0 || window.bytes_of_first >= kBytesBeforeNextPull) {
    window.bytes_of_first = 0;
    window.ready.PopFront();
    if (pull.awaiting_queue != 0) window.ready.PushBack(pull);
  }
  EnqueueIfRoom(window);
  owner_.ResumePull(pull.id);
  return bytes;
}

void PullPacer::Settle(RequestId id, uint64_t bytes) {
  const auto found = pulls_.find(id);
  if (found == pulls_.end()) return;
  PacedBytes& pull = found->second;
  // Bytes may come twice, or have been asked for before the pull was paced.
  bytes = std::min(bytes, pull.unsettled - pull.allowed);
  pull.unsettled -= bytes;
  pull.window->unsettled -= bytes;
  EnqueueIfRoom(*pull.window);
}

bool PullPacer::Forget(RequestId id) {
  const auto ended = pulls_.extract(id);
  if (ended.empty()) return false;
  PacedBytes& pull = ended.mapped();
  Window& window = *pull.window;
  window.ready.Exclude(pull);
  window.unsettled -= pull.unsettled;
  if (--window.pulls != 0) {
    EnqueueIfRoom(window);
  } else {
    const SharePtr domain = window.queue_entry.domain();
    window.queue.turns().CloseWindow(*domain);
    WindowsOfFabric& siblings = windows_.at(domain->parent.get());
    WindowsOfDomain& windows = siblings.at(domain.get());
    windows.erase(PeerIdentity{window.peer});
    if (windows.empty()) siblings.erase(domain.get());
    if (siblings.empty()) windows_.erase(domain->parent.get());
  }
  return pull.awaiting_source != 0;
}

}  // namespace weft::gateway
