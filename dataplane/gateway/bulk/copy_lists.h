// The lists of ranges that copies have, and those that wait for the copy which will use them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/formats/list_records.h"
#include "dataplane/gateway/bulk/list_budget.h"
#include "dataplane/memory/range_list.h"

namespace weft::gateway {

class PeerGateway;
class Uplink;

// A side whose list is empty is one range. The lists count against a budget while they exist.
class CopyLists {
 public:
  // `bytes` have been taken from `budget`, which must outlive this.
  CopyLists(ListBudget& budget, const ListBudget::Holder& holder, uint64_t bytes)
      : budget_(budget), holder_(holder), bytes_(bytes) {}
  CopyLists(const CopyLists&) = delete;
  CopyLists& operator=(const CopyLists&) = delete;
  ~CopyLists() { budget_.GiveBack(holder_, bytes_); }

  // Whether both sides suit a copy of `length` bytes.
  bool Cover(uint64_t length) const {
    return (source.size() == 0 || source.size() == length) &&
           (destination.size() == 0 || destination.size() == length);
  }

  RangeList source;
  RangeList destination;

 private:
  ListBudget& budget_;
  const ListBudget::Holder holder_;
  const uint64_t bytes_;
};

using CopyListsPtr = std::shared_ptr<const CopyLists>;

// Sends the lists of an endpoint's copy to the peer, where `request` names them. False, with none
// sent, if the endpoint's backlog is full.
[[nodiscard]] bool SendLists(PeerGateway& peer, const Uplink& sender, RequestId request,
                             const RangeList& source, const RangeList& destination);

// Puts lists together from their records. Lists for which the budget has no room are dropped, so
// their copy finds none, and is told to try again.
class IncomingLists {
 public:
  // An endpoint's lists are for its next command that has any. False if the record is malformed.
  bool OnRecord(const Uplink& uplink, ConstBytes record);
  // A peer's lists stay until its push takes them, or until it says that they are done with.
  void OnMessage(const PeerGateway& peer, const ListMessage& message, ConstBytes record);

  // These give null unless all records have come.
  CopyListsPtr Take(const Uplink& uplink) { return Take({&uplink, 0}); }
  CopyListsPtr Take(const PeerGateway& peer, RequestId request) { return Take({&peer, request}); }
  const CopyLists* Find(const PeerGateway& peer, RequestId request) const;

  void Drop(const PeerGateway& peer, RequestId request) { lists_.erase({&peer, request}); }
  // `sender` is an Uplink or a PeerGateway.
  void DropAllOf(const void* sender);
  // True once no list takes any memory, whether here or in a copy.
  bool all_released() const { return budget_.empty(); }

 private:
  using Key = std::pair<const void*, uint64_t>;
  struct Arriving {
    bool complete() const { return next.first == next.source_strides + next.destination_strides; }

    std::shared_ptr<CopyLists> lists;
    ListHeader next;  // What the next record must begin with.
  };

  bool Add(const Key& key, const ListBudget::Holder& holder, ConstBytes record);
  void Begin(const Key& key, const ListBudget::Holder& holder, const ListHeader& header);
  static bool Continue(Arriving& arriving, const ListHeader& header, ConstBytes strides);
  CopyListsPtr Take(const Key& key);

  ListBudget budget_;
  std::map<Key, Arriving> lists_;
};

}  // namespace weft::gateway
