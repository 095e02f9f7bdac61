#include "dataplane/library/mover/list_writer.h"

#include <algorithm>

namespace weft {

uint64_t CopyRanges::BytesForCommand(uint64_t position, uint64_t most) const {
  for (const RangeList* list : {&local, &remote}) {
    if (list->size() != 0) most = std::min(most, list->BytesInStrides(position, kMaxPieces));
  }
  return most;
}

CommandSide ListWriter::Cut(const RangeList& list, uint64_t position, uint64_t size,
                            RangeList& part) {
  if (list.size() == 0) return {position, size, {}};
  if (size != list.size()) {
    part.Clear();
    part.AddPart(list, position, size);
  }
  const RangeList& cut = size != list.size() ? part : list;
  CommandSide side{cut.lowest(), cut.end() - cut.lowest(), {}};
  if (cut.ranges() > 1) side.strides = {cut.entries(), cut.lowest()};
  return side;
}

void ListWriter::Begin(UplinkKind kind, CopyCommand command, const StridesToSend& source,
                       const StridesToSend& destination, const std::optional<EarlyNotice>& notice) {
  const ListEncoder lists(source, destination);
  command.has_lists = lists.done() ? 0 : 1;
  waiting_ = {kind, command, lists, notice};
}

size_t ListWriter::Continue() {
  if (!waiting_) return 0;
  size_t written = 0;
  for (ListEncoder& lists = waiting_->lists; !lists.done(); ++written) {
    const size_t size = lists.next_size();
    std::byte* room = ring_.Reserve(size);
    if (room == nullptr) return written;
    lists.WriteNext(room);
    ring_.Commit(static_cast<uint8_t>(UplinkKind::kList), size);
  }
  const ConstBytes notice = waiting_->notice ? AsBytes(*waiting_->notice) : ConstBytes();
  if (!ring_.Write(waiting_->kind, waiting_->command, notice)) return written;
  waiting_.reset();
  return written + 1;
}

}  // namespace weft
