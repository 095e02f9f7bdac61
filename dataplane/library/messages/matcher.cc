#include "dataplane/library/messages/matcher.h"

#include <algorithm>

namespace weft {

void Matcher::Index(Op& receive) {
  receive.match_order = ++last_order_;
  ++indexed_;
  auto table = std::ranges::find(tables_, receive.ignore, &MaskTable::ignore);
  if (table == tables_.end()) {
    table = std::ranges::find_if(tables_, [](const MaskTable& t) { return t.receives.empty(); });
  }
  if (table == tables_.end() && tables_.size() == kMaskTables) {
    receive.match_table = kMaskTables;
    others_.PushBack(receive);
    return;
  }
  if (table == tables_.end()) table = tables_.emplace(tables_.end());
  receive.match_table = static_cast<uint8_t>(table - tables_.begin());
  table->ignore = receive.ignore;
  table->receives.Add(receive);
}

void Matcher::RemoveReceive(Op& receive) {
  if (receive.match_order == 0) {
    fresh_.Remove(receive);
    return;
  }
  --indexed_;
  receive.match_table == kMaskTables ? others_.Remove(receive)
                                     : tables_[receive.match_table].receives.Remove(receive);
}

void Matcher::IndexAll() {
  while (Op* receive = fresh_.first()) {
    fresh_.PopFront();
    Index(*receive);
  }
}

Op* Matcher::Search(Peer from, uint64_t tag) {
  if (!fresh_.empty()) IndexAll();
  Op* oldest = nullptr;
  const auto is_older = [&](const Op* op) {
    return op != nullptr && (oldest == nullptr || op->match_order < oldest->match_order);
  };
  for (MaskTable& table : tables_) {
    // In a bucket, only those with one tag are in order.
    Op* op = table.receives.BucketOf(tag & ~table.ignore).first();
    while (op != nullptr && !Takes(*op, from, tag)) op = OpList::Next(*op);
    if (is_older(op)) oldest = op;
  }
  for (Op* op = others_.first(); is_older(op); op = OpList::Next(*op)) {
    if (Takes(*op, from, tag)) oldest = op;
  }
  if (oldest != nullptr && !oldest->multi) RemoveReceive(*oldest);
  return oldest;
}

Unexpected* Matcher::FindEnvelope(Peer from, uint64_t send_id, uint64_t tag) {
  Unexpected* message = messages_.BucketOf(tag).first();
  for (; message != nullptr; message = decltype(messages_)::Bucket::Next(*message)) {
    const Arrival& arrival = message->arrival;
    if (message->is_envelope && arrival.peer == from && arrival.send_id == send_id) break;
  }
  return message;
}

Unexpected* Matcher::Search(const Op& receive) {
  const auto first_in = [&]<typename Messages>(const Messages& messages) {
    Unexpected* message = messages.first();
    while (message != nullptr && !Takes(receive, message->arrival.peer, message->arrival.tag)) {
      message = Messages::Next(*message);
    }
    return message;
  };
  return receive.ignore == 0 ? first_in(messages_.BucketOf(receive.tag)) : first_in(arrivals_);
}

}  // namespace weft
