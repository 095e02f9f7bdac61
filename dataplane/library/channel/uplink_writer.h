#pragma once

#include "dataplane/base/list.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/library/channel/outbox.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"

namespace weft {

// The writing half of an endpoint's uplink: the ring to its gateway, the outbox, and the channels
// that have more to write than they could at the time.
class UplinkWriter {
 public:
  class Source {
   public:
    // Writes what it owes. False if the ring filled up first.
    virtual bool CatchUp() = 0;

    ListLinks<Source> links;

   protected:
    ~Source() = default;
  };

  // `fd` is the uplink's file, and `doorbell` our end of its socket pair. `trimmer` may be null.
  UplinkWriter(UplinkLayout layout, int fd, int doorbell, Trimmer* trimmer)
      : ring_(layout.up_ring()),
        doorbell_(&layout.header().gateway_sleep_flag, doorbell),
        outbox_(layout.outbox(), fd, UplinkLayout::kOutboxOffset, trimmer) {}

  RingWriter& ring() { return ring_; }
  Outbox& outbox() { return outbox_; }
  void WakeGateway() const { doorbell_.RingIfAsleep(); }

  void Schedule(Source& source) { scheduled_.Include(source); }
  void Unschedule(Source& source) { scheduled_.Exclude(source); }
  bool has_scheduled() const { return !scheduled_.empty(); }
  // Returns how many sources have caught up.
  size_t WriteScheduled() {
    size_t count = 0;
    for (Source* source = nullptr; (source = scheduled_.first()) && source->CatchUp(); ++count) {
      scheduled_.Remove(*source);
    }
    return count;
  }

 private:
  RingWriter ring_;
  Doorbell doorbell_;
  List<Source, &Source::links> scheduled_;
  Outbox outbox_;
};

}  // namespace weft
