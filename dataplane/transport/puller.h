// The destination's half of pulls: it asks the source for slices, and places what comes.
#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>
#include <vector>

#include "dataplane/transport/connection_types.h"
#include "dataplane/transport/message_stream.h"
#include "dataplane/transport/range_set.h"
#include "dataplane/transport/transport_resources.h"
#include "dataplane/transport/wire.h"

namespace weft {

class Puller {
 public:
  Puller(ConnectionHandler& handler, TransportResources& resources, StreamSender& stream)
      : handler_(handler), resources_(resources), stream_(stream) {}
  Puller(const Puller&) = delete;
  Puller& operator=(const Puller&) = delete;
  ~Puller();

  bool Start(PullId id, const PullSource& source);
  // It also cancels the pull's open slices.
  bool Remove(PullId id);
  void Resume(PullId id);

  bool has_more_to_ask() const { return !waiting_.empty(); }
  // Asks for as many slices as the window allows. `round_trip` is the least of the path.
  void RequestSlices(Instant now, Duration round_trip) {
    if (has_more_to_ask()) FillWindow(now, round_trip);
  }
  // What has lately been arriving in one round trip.
  uint64_t bytes_in_path() const { return bytes_in_path_; }

  // False if the bytes were never asked for. Those of a slice that has ended are dropped.
  [[nodiscard]] bool OnData(uint64_t slice_id, const PullData& data);
  // False if the verdict breaks the protocol.
  [[nodiscard]] bool OnVerdict(const wire::Verdict& verdict);

  void Trim();

 private:
  struct Pull {
    PullId id = 0;
    PullSource source;
    uint64_t requested = 0;
    size_t open_slices = 0;
    std::list<Pull*>::iterator turn;  // waiting_.end() once all is asked for, or while it is held.
  };

  struct OpenSlice {
    uint64_t id = 0;
    Pull* pull = nullptr;  // Null while the slot is free.
    Range range;
    RangeSet received;
  };

  void FillWindow(Instant now, Duration round_trip);
  void MeasurePath(Instant now, Duration round_trip);
  void RequestSlice(Pull& pull, uint64_t size);
  OpenSlice* Find(uint64_t slice_id);
  void Release(OpenSlice& slice);
  void Complete(OpenSlice& slice);
  void Finish(PullId id, ErrorCode error);

  ConnectionHandler& handler_;
  TransportResources& resources_;
  StreamSender& stream_;
  std::unordered_map<PullId, Pull> pulls_;
  std::list<Pull*> waiting_;
  std::vector<OpenSlice> slots_;
  std::vector<uint16_t> free_slots_;
  uint64_t next_serial_ = 1;
  uint64_t bytes_requested_ = 0;
  uint64_t bytes_this_turn_ = 0;
  uint64_t bytes_in_path_ = 0;
  uint64_t bytes_arrived_ = 0;  // Since `measured_at_`.
  Instant measured_at_;
};

}  // namespace weft
