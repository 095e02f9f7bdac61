// The destination's half of pulls: it grants the source a window, and places what comes.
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
  // Also withdraws the pull's grants.
  bool Remove(PullId id);
  void Resume(PullId id);

  // Queues as many grants as the window allows.
  void IssueGrants();

  // False if the bytes were never granted. Those of a grant that has ended are dropped.
  [[nodiscard]] bool OnData(uint64_t grant_id, const PullData& data);
  // False if it makes no sense.
  [[nodiscard]] bool OnVerdict(const wire::Verdict& verdict);

  void Trim();

 private:
  struct Pull {
    PullId id = 0;
    PullSource source;
    uint64_t granted = 0;
    size_t open_grants = 0;
    std::list<Pull*>::iterator turn;  // waiting_.end() once all is granted, or while it is held.
  };

  struct OpenGrant {
    uint64_t id = 0;
    Pull* pull = nullptr;  // Null while the slot is free.
    Range range;
    RangeSet received;
  };

  void IssueGrant(Pull& pull, uint64_t size);
  OpenGrant* Find(uint64_t grant_id);
  void Release(OpenGrant& grant);
  void Complete(OpenGrant& grant);
  void Finish(PullId id, ErrorCode error);

  ConnectionHandler& handler_;
  TransportResources& resources_;
  StreamSender& stream_;
  std::unordered_map<PullId, Pull> pulls_;
  std::list<Pull*> waiting_;
  std::vector<OpenGrant> slots_;
  std::vector<uint8_t> free_slots_;
  uint64_t next_serial_ = 1;
  uint64_t bytes_granted_ = 0;
  uint64_t bytes_this_turn_ = 0;
};

}  // namespace weft
