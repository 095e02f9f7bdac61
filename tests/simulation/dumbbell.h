// Connections and TCP flows that send through one bottleneck, as fast as they can, in virtual time.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <vector>

#include "tests/simulation/simulation.h"

namespace weft::simulation {

// A connection whose source floods its destination, by pulls or by messages or both.
struct Flooder {
  struct Options {
    bool pulls = true;
    bool messages = false;
    double weight = 1;
    Duration clock_error{};
    Tenant* tenant = nullptr;  // For sources that are one fabric on one node.
  };

  Flooder(const Path& path, const Options& options, const Instant& now, uint64_t seed);
  void Poll();

  const Options options;
  Node source;
  Node destination;
};

// A sender that follows RFC 9438 (CUBIC) in packets, with no timeouts: it hears of each packet's
// fate a round trip after it was sent.
class TcpFlow {
 public:
  explicit TcpFlow(const Path& path) : path_(path) {}

  void Poll(Instant now);
  Instant NextEvent() const { return news_.empty() ? Instant() : news_.front().at; }
  uint64_t bytes_delivered() const { return bytes_delivered_; }

 private:
  struct News {
    Instant at;
    Instant sent_at;
    bool arrived = false;
  };

  void Hear(Instant now, const News& news);

  const Path path_;
  std::deque<News> news_;
  double window_ = 10;
  double window_of_reno_ = 0;
  double window_at_loss_ = 0;  // It is 0 in slow start.
  Instant cut_at_;
  uint64_t bytes_delivered_ = 0;
};

class Dumbbell {
 public:
  struct Measurement {
    std::vector<double> shares;  // Of the bottleneck's rate: the flooders', then the TCP flows'.
    double total = 0;
    double queue_p99_ms = 0;  // What a packet of somebody else would have waited.
    double resent = 0;        // The part of the flooders' packets.
  };

  // The way back has the same delay, and no bottleneck.
  explicit Dumbbell(const Path& path) : path_(path) { path_.shared = &bottleneck_; }

  Flooder& AddFlooder(const Flooder::Options& options = {});
  void AddTcp() { tcp_flows_.emplace_back(path_); }
  void RemoveTcp() { tcp_flows_.clear(); }
  Measurement RunFor(Duration span);

 private:
  std::vector<uint64_t> BytesDelivered() const;
  uint64_t SumOf(Statistic ConnectionCounters::*counter) const;

  Instant now_ = Instant() + std::chrono::hours(1);
  Bottleneck bottleneck_;
  Path path_;
  std::deque<Flooder> flooders_;
  std::deque<TcpFlow> tcp_flows_;
};

}  // namespace weft::simulation
