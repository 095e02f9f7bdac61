#include "dataplane/transport/message_stream.h"

namespace weft {
namespace {

uint64_t StreamWindow(bool reliable) {
  return reliable ? wire::kSureStreamWindow : wire::kStreamWindow;
}

}  // namespace

StreamSender::StreamSender(TransportResources& resources, Tenant& tenant, bool reliable)
    : credit_(StreamWindow(reliable)),
      memory_(tenant, kMaxQueuedMessageBytes, wire::kStreamWindow),
      buffer_(resources) {}

void StreamSender::AppendAcrossBlocks(wire::RecordPrefix prefix, ConstBytes head, ByteParts body) {
  const auto write = [&](ConstBytes part) {
    buffer_.Write(queued_, part);
    queued_ += part.size();
  };
  write(AsBytes(prefix));
  write(head);
  for (const ConstBytes part : body) write(part);
}

void StreamSender::AcknowledgeAroundHoles(Range range) {
  arrived_.Add(range);
  acknowledged_ = arrived_.FirstGap(acknowledged_);
  arrived_.RemoveBelow(acknowledged_);
}

void StreamSender::Trim() {
  arrived_.ShrinkToFit();
  lost_.ShrinkToFit();
  if (acknowledged_ == queued_) memory_.GiveBack();
}

StreamReceiver::StreamReceiver(TransportResources& resources, Tenant& tenant, bool reliable)
    : window_(StreamWindow(reliable)),
      credit_(window_),
      memory_(tenant, wire::kSureStreamWindow, window_),
      buffer_(resources),
      reader_(resources) {}

void StreamReceiver::Trim() {
  stored_.ShrinkToFit();
  if (stored_.empty()) memory_.GiveBack();
}

bool StreamReceiver::CanStore(Range range) {
  return stored_.HasRoom(range, kMaxHoles) && memory_.Cover(range.end - delivered_);
}

void StreamReceiver::Store(uint64_t offset, SplitBytes bytes) {
  const Range range{std::max(offset, delivered_), offset + bytes.size()};
  if (range.begin >= range.end) return;
  bytes.TakeFirst(range.begin - offset);
  // Bytes that came in order have passed the buffer by.
  if (stored_.empty()) buffer_.Restart(delivered_);
  for (uint64_t at = range.begin; !bytes.empty(); bytes.NextPiece()) {
    buffer_.Write(at, bytes.front);
    at += bytes.front.size();
  }
  stored_.Add(range);
}

ConstBytes StreamReceiver::TakeStored() {
  if (stored_.empty()) return {};
  stored_.RemoveBelow(delivered_);
  buffer_.Keep(delivered_, stored_.empty() ? delivered_ : stored_.back().end);
  const uint64_t end = stored_.FirstGap(delivered_);
  if (end == delivered_) return {};
  const ConstBytes bytes = buffer_.Peek(delivered_, end - delivered_);
  delivered_ += bytes.size();
  return bytes;
}

uint64_t StreamReceiver::IssueCredit() {
  credit_lost_ = false;
  credit_ = delivered_ + window_;
  return credit_;
}

}  // namespace weft
