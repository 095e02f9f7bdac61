#include "tests/simulation/dumbbell.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace weft::simulation {
namespace {

constexpr size_t kDatagramSize = 1472;
constexpr size_t kOpenPulls = 64;
constexpr Duration kQueueSampleInterval = std::chrono::microseconds(500);

ConnectionOptions OptionsOf(ConnectionId local, ConnectionId remote, Duration clock_error) {
  return {.local_id = local,
          .remote_id = remote,
          .max_datagram_size = kDatagramSize,
          .flows = kMaxFlows,
          .clock_offset = clock_error};
}

}  // namespace

Flooder::Flooder(const Path& path, const Options& wanted, const Instant& now, uint64_t seed)
    : options(wanted),
      source(OptionsOf(1, 2, wanted.clock_error), now, 2 * seed, wanted.tenant),
      destination(OptionsOf(2, 1, wanted.clock_error), now, 2 * seed + 1) {
  source.peer = &destination;
  destination.peer = &source;
  source.link.path() = path;
  destination.link.path() = {.delay = path.delay};
  source.tenant.weight = options.weight;
}

void Flooder::Poll() {
  while (options.pulls &&
         destination.pulls.size() < destination.completion_order.size() + kOpenPulls) {
    destination.StartPull(0, kMiB);
  }
  while (options.messages && source.connection->wants_messages()) {
    source.QueueMessages(1, 16 * kKiB);
  }
  source.Poll(destination.link);
  destination.Poll(source.link);
}

void TcpFlow::Poll(Instant now) {
  for (; !news_.empty() && news_.front().at <= now; news_.pop_front()) Hear(now, news_.front());
  while (static_cast<double>(news_.size()) < window_) {
    const std::optional<Instant> passed =
        path_.shared->Pass(now, kDatagramSize, path_.bytes_per_ns, path_.queue_bytes);
    const Instant at = passed.value_or(now + path_.shared->delay(now)) + 2 * path_.delay;
    news_.push_back({at, now, passed.has_value()});
  }
}

void TcpFlow::Hear(Instant now, const News& news) {
  constexpr double kBeta = 0.7;
  constexpr double kC = 0.4;
  if (!news.arrived) {
    if (news.sent_at < cut_at_) return;
    cut_at_ = now;
    window_at_loss_ = window_;
    window_ = window_of_reno_ = std::max(2.0, window_ * kBeta);
    return;
  }
  bytes_delivered_ += kDatagramSize;
  if (window_at_loss_ == 0) {
    window_ += 1;
    return;
  }
  const double late = Seconds(now - cut_at_) - std::cbrt(window_at_loss_ * (1 - kBeta) / kC);
  const double cubic = kC * late * late * late + window_at_loss_;
  window_of_reno_ += 3 * (1 - kBeta) / (1 + kBeta) / window_;
  window_ = std::max(window_of_reno_, window_ + std::clamp(cubic / window_ - 1, 0.0, 0.5));
}

Flooder& Dumbbell::AddFlooder(const Flooder::Options& options) {
  return flooders_.emplace_back(path_, options, now_, flooders_.size() + 1);
}

std::vector<uint64_t> Dumbbell::BytesDelivered() const {
  std::vector<uint64_t> bytes;
  bytes.reserve(flooders_.size() + tcp_flows_.size());
  for (const Flooder& flooder : flooders_) {
    bytes.push_back(flooder.destination.counters.bytes_received.Get());
  }
  for (const TcpFlow& flow : tcp_flows_) bytes.push_back(flow.bytes_delivered());
  return bytes;
}

uint64_t Dumbbell::SumOf(Statistic ConnectionCounters::*counter) const {
  uint64_t sum = 0;
  for (const Flooder& flooder : flooders_) sum += (flooder.source.counters.*counter).Get();
  return sum;
}

Dumbbell::Measurement Dumbbell::RunFor(Duration span) {
  const std::vector<uint64_t> before = BytesDelivered();
  const uint64_t sent = SumOf(&ConnectionCounters::packets_sent);
  const uint64_t resent = SumOf(&ConnectionCounters::packets_retransmitted);
  std::vector<Duration> queues;
  Instant sample_at = now_;
  for (const Instant end = now_ + span; now_ < end;) {
    Instant next = sample_at;
    for (Flooder& flooder : flooders_) {
      const auto due = [&] {
        return std::min(flooder.source.NextEvent(), flooder.destination.NextEvent());
      };
      if (due() <= now_) flooder.Poll();
      const bool has_room = flooder.options.messages && flooder.source.connection->wants_messages();
      if (has_room) flooder.Poll();
      next = std::min(next, due());
    }
    for (TcpFlow& flow : tcp_flows_) {
      flow.Poll(now_);
      next = std::min(next, flow.NextEvent());
    }
    if (now_ >= sample_at) {
      queues.push_back(bottleneck_.delay(now_));
      sample_at += kQueueSampleInterval;
    }
    now_ = std::max(next, now_ + kPollTime);
  }

  Measurement measurement;
  const std::vector<uint64_t> after = BytesDelivered();
  for (size_t i = 0; i < after.size(); ++i) {
    const double rate =
        static_cast<double>(after[i] - before[i]) / static_cast<double>(span.count());
    measurement.total += measurement.shares.emplace_back(rate / path_.bytes_per_ns);
  }
  std::ranges::sort(queues);
  measurement.queue_p99_ms = 1000 * Seconds(queues[queues.size() * 99 / 100]);
  measurement.resent =
      static_cast<double>(SumOf(&ConnectionCounters::packets_retransmitted) - resent) /
      static_cast<double>(std::max<uint64_t>(1, SumOf(&ConnectionCounters::packets_sent) - sent));
  return measurement;
}

}  // namespace weft::simulation
