#include "dataplane/transport/record_reader.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace weft {
namespace {

using Bytes = std::vector<std::byte>;

class RecordReaderTest : public ::testing::Test {
 protected:
  static constexpr size_t kGap = 25;

  void Append(wire::RecordKind kind, size_t size) {
    const auto prefix =
        static_cast<wire::RecordPrefix>(size | static_cast<size_t>(kind) << wire::kRecordKindShift);
    Bytes& record = sent_.emplace_back(size);
    for (std::byte& byte : record) byte = static_cast<std::byte>(random_());
    stream_.insert(stream_.end(), AsBytes(prefix).begin(), AsBytes(prefix).end());
    stream_.insert(stream_.end(), record.begin(), record.end());
  }

  // Feeds the next `size` bytes of the stream, in pieces with gaps between them.
  void Feed(size_t size, size_t piece_size) {
    Bytes burst((size / piece_size + 2) * (piece_size + kGap));
    for (size_t i = 0; i < size; ++i) {
      burst[i / piece_size * (piece_size + kGap) + i % piece_size] = stream_[fed_++];
    }
    SplitBytes bytes;
    bytes.next_piece = burst.data();
    bytes.rest = size;
    bytes.piece_size = piece_size;
    bytes.stride = piece_size + kGap;
    ASSERT_TRUE(reader_.Read(bytes, [&](wire::RecordKind kind, const SplitBytes& record) {
      if (record.rest != 0) {
        EXPECT_EQ(kind, wire::RecordKind::kMessage);
        EXPECT_GE(record.front.size(), kMinMessageFront);
      }
      bytes_left_in_place_ += record.rest;
      record.CopyTo(received_.emplace_back(record.size()).data());
      return true;
    }));
  }

  std::mt19937 random_{1};
  TransportResources resources_{kMiB};
  RecordReader reader_{resources_};
  Bytes stream_;
  size_t fed_ = 0;
  std::vector<Bytes> sent_;
  std::vector<Bytes> received_;
  size_t bytes_left_in_place_ = 0;
};

TEST_F(RecordReaderTest, FindsEveryRecordHoweverTheStreamIsCut) {
  for (int i = 0; i < 3000; ++i) {
    Append(i % 5 == 0 ? wire::RecordKind::kSlice : wire::RecordKind::kMessage,
           random_() % (i % 3 == 0 ? 3 : 400));
  }
  while (fed_ < stream_.size()) {
    const size_t size = 1 + random_() % (random_() % 2 == 0 ? 5 : 900);
    Feed(std::min(size, stream_.size() - fed_), 1 + random_() % 130);
  }
  EXPECT_EQ(received_, sent_);
  EXPECT_EQ(resources_.blocks_in_use(), 0);
}

TEST_F(RecordReaderTest, CopiesOnlyWhatCameBeforeTheBurstThatEndsAMessage) {
  Append(wire::RecordKind::kMessage, kMaxMessageSize);
  Feed(5000, 1000);
  Feed(stream_.size() - fed_, 1000);
  EXPECT_EQ(received_, sent_);
  EXPECT_EQ(bytes_left_in_place_, stream_.size() - 6000);
}

}  // namespace
}  // namespace weft
