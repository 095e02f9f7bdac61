// Gives the gateway pulls and pushes that have lists of ranges.
#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/formats/uplink_records.h"
#include "dataplane/memory/list_coding.h"
#include "dataplane/ring/ring.h"

namespace weft {

// The two sides of a copy. A side whose list is empty is one range.
struct CopyRanges {
  // How many of the `most` bytes from `position` on one command's lists can hold.
  uint64_t BytesForCommand(uint64_t position, uint64_t most) const;
  void Clear() {
    local.Clear();
    remote.Clear();
  }

  RangeList local;
  RangeList remote;
};

// What one command covers of one side of its copy.
struct CommandSide {
  uint64_t offset = 0;    // Where its lowest byte lies.
  uint64_t extent = 0;    // How far it reaches from there, gaps included.
  StridesToSend strides;  // None if it is one range.
};

// Lists may be longer than the ring, so a command waits here until all of its own have been
// written.
class ListWriter {
 public:
  explicit ListWriter(RingWriter& ring) : ring_(ring) {}

  // These cut `size` bytes out of a side, from `position` on. They need an idle writer, and what
  // they return lasts until the next cut of that side, or until `ranges` change.
  CommandSide CutLocal(const CopyRanges& ranges, uint64_t position, uint64_t size) {
    return Cut(ranges.local, position, size, parts_.local);
  }
  CommandSide CutRemote(const CopyRanges& ranges, uint64_t position, uint64_t size) {
    return Cut(ranges.remote, position, size, parts_.remote);
  }

  bool idle() const { return !waiting_; }
  // Takes a command, whose lists must last until the writer is idle again.
  void Begin(UplinkKind kind, CopyCommand command, const StridesToSend& source,
             const StridesToSend& destination, const std::optional<EarlyNotice>& notice);
  // Writes what the ring has room for, and returns the number of records.
  size_t Continue();
  // Forgets the command that waits. A gateway drops lists that no command follows.
  void Abandon() { waiting_.reset(); }

 private:
  struct Waiting {
    UplinkKind kind;
    CopyCommand command;
    ListEncoder lists;
    std::optional<EarlyNotice> notice;
  };

  static CommandSide Cut(const RangeList& list, uint64_t position, uint64_t size, RangeList& part);

  RingWriter& ring_;
  std::optional<Waiting> waiting_;
  CopyRanges parts_;  // The lists of a command that covers only a part of its copy.
};

}  // namespace weft
