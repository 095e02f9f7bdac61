// Feeds bursts of datagrams to a connection that has messages and pulls under way.
// An input is a Mode, then for each burst a Step and a chunk.
#include <array>
#include <memory>

#include "dataplane/base/check.h"
#include "dataplane/transport/connection.h"
#include "dataplane/transport/path_trial.h"
#include "dataplane/transport/sealed_link.h"
#include "dataplane/transport/wire.h"
#include "tests/fuzz/target.h"
#include "tests/simulation/simulated_link.h"

namespace weft::fuzz {
namespace {

using simulation::Datagram;
using wire::FrameType;
using wire::PacketKind;
using wire::RecordKind;

enum class Mode : uint8_t {
  kLossy,
  kReliable,
  kSealedByPeer,  // The input is sealed for it, so it gets past the cipher.
  kStranger,      // The connection is sealed and the input is not, so nothing may get through.
  kCount,
};

struct Step {
  uint16_t datagram_size = 0;  // 0: the burst is one datagram.
  uint16_t pause = 0;          // In units of 20 us.
};

constexpr SealParty kLocal{0x1111, {.seed = {std::byte{1}}}};
constexpr SealParty kRemote{0x2222, {.seed = {std::byte{2}}}};
constexpr std::string_view kSecret = "secret";
constexpr std::array<size_t, 2> kPullSizes = {100, 40'000};
constexpr size_t kSourceSize = 20'000;
// The credit reaches further than this lets the stream store.
constexpr uint64_t kSpareWindow = wire::kStreamWindow / 2;

class Owner final : public ConnectionHandler {
 public:
  void OnMessage(const SplitBytes& split) override {
    std::vector<std::byte> scratch;
    const ConstBytes message = split.Join(scratch);
    last_message_.assign(message.begin(), message.end());
  }
  ErrorCode OnPullData(PullId id, const PullData& data) override {
    WEFT_CHECK(!done_.at(id) && RangeFits(data.offset, data.size, kPullSizes.at(id)));
    destination_.resize(kPullSizes.at(id));
    data.CopyTo(destination_.data());
    return ErrorCode::kOk;
  }
  void OnPullDone(PullId id, ErrorCode error) override {
    WEFT_CHECK(!std::exchange(done_.at(id), true) && static_cast<size_t>(error) < kErrorCodeCount);
  }
  ErrorCode ReadSource(const PullSource& source, const PullRoom& room) override {
    if (!RangeFits(source.offset, source.length, kSourceSize)) return ErrorCode::kOutOfRange;
    WEFT_CHECK(RangeFits(room.offset, room.size, source.length));
    room.Fill(0, source_.data() + source.offset + room.offset, room.size);
    return ErrorCode::kOk;
  }
  void OnSourceRead(const PullSource& source, uint64_t bytes) override {
    WEFT_CHECK(bytes <= source.length);
  }

  ConstBytes source() const { return source_; }

 private:
  const Datagram source_ = Datagram(kSourceSize);
  Datagram destination_;
  Datagram last_message_;
  std::array<bool, kPullSizes.size()> done_{};
};

// Unlike a SealedLink, a hostile peer seals any numbers in any order.
Datagram SealAsPeer(ConstBytes burst, size_t datagram_size) {
  static const TrafficSecret kOutbound(kSecret, kRemote, kLocal);
  Datagram sealed;
  for (wire::PacketHeader header{}; Take(burst, header);) {
    const ConstBytes body = burst.first(std::min(burst.size(), datagram_size - sizeof header));
    burst = burst.subspan(body.size());
    header.word |= uint64_t{wire::kSealed} << 8;
    Datagram datagram(sizeof header + body.size() + kSealSize);
    wire::Put(datagram.data(), header);
    const bool is_trial = header.kind() == PacketKind::kTrial;
    PacketCipher(kOutbound,
                 is_trial ? SealedLink::kTrialEpoch : header.number() >> SealedLink::kEpochShift)
        .Seal(datagram, body.data());
    sealed.insert(sealed.end(), datagram.begin(), datagram.end());
  }
  return sealed;
}

SealWorkspace& Workspace() {
  static SealWorkspace workspace;
  return workspace;
}

class Victim {
 public:
  explicit Victim(Mode mode) : mode_(mode) {
    if (mode >= Mode::kSealedByPeer) {
      link_ = &seal_.emplace(wire_, Workspace(), counters_, kSecret, kLocal, kRemote);
    }
    const ConnectionOptions options{.local_id = kLocal.id,
                                    .remote_id = kRemote.id,
                                    .trailer_size = seal_ ? kSealSize : 0,
                                    .reliable = mode == Mode::kReliable,
                                    .flows = mode == Mode::kReliable ? 1 : kMaxFlows};
    connection_.emplace(options, owner_, resources_, tenant_, counters_, now_);
    trial_.emplace(
        kRemote.id,
        std::vector<PathTrial::SizedPath>{{.link = link_, .datagram_size = PathTrial::kLeastSize}},
        kNever);
    WEFT_CHECK(connection_->SendMessage(owner_.source().first(3000)));
    for (PullId id = 0; id < kPullSizes.size(); ++id) {
      WEFT_CHECK(connection_->StartPull(id, {.length = kPullSizes[id]}));
    }
    connection_->Transmit(now_, *link_, {});
  }

  ~Victim() {
    WEFT_CHECK(mode_ != Mode::kStranger ||
               (counters_.packets_received.Get() == 0 &&
                connection_->state() == ConnectionState::kOpen &&
                trial_->paths()[0].progress == PathTrial::Progress::kNothing));
    connection_->SayGoodbye(GoodbyeReason::kClosing, *link_, {});
    connection_.reset();
    WEFT_CHECK(resources_.blocks_in_use() == 0 && resources_.pullers() == 0);
    WEFT_CHECK(tenant_.spare_window_bytes == kSpareWindow);
  }

  void Receive(const Step& step, Datagram bytes) {
    size_t size = step.datagram_size == 0 ? bytes.size() : step.datagram_size;
    if (mode_ == Mode::kSealedByPeer && size >= sizeof(wire::PacketHeader)) {
      bytes = SealAsPeer(bytes, size);
      size += kSealSize;
    }
    IncomingBurst burst{.bytes = bytes, .datagram_size = static_cast<uint32_t>(size)};
    while (std::optional<PacketRun> run = TakeRun(burst)) {
      if (run->connection_id != (run->is_reset ? kRemote.id : kLocal.id)) {
        SendReset(*run, wire_, {});
        continue;
      }
      if (seal_) run = seal_->Open(*run);
      run->is_trial ? trial_->Receive(*run) : connection_->Receive(now_, *run);
    }
    now_ += step.pause * std::chrono::microseconds(20);
    if (connection_->NextDeadline() <= now_) connection_->Transmit(now_, *link_, {});
    wire_.Intercept();
  }

 private:
  const Mode mode_;
  Instant now_ = Instant() + std::chrono::hours(1);
  simulation::SimulatedLink wire_{now_, 1};
  Link* link_ = &wire_;
  Owner owner_;
  Tenant tenant_{.spare_window_bytes = kSpareWindow};
  TransportResources resources_{wire_.receive_capacity()};
  ConnectionCounters counters_;
  std::optional<SealedLink> seal_;
  std::optional<Connection> connection_;
  std::optional<PathTrial> trial_;
};

wire::PacketHeader Header(PacketKind kind, uint64_t number) {
  return wire::PacketHeader::Make(kWireVersion, kind, 0, number, kLocal.id);
}

std::string Record(RecordKind kind, const std::string& bytes) {
  const size_t prefix = bytes.size() | static_cast<size_t>(kind) << wire::kRecordKindShift;
  return Pack(static_cast<wire::RecordPrefix>(prefix)) + bytes;
}

std::string Burst(const std::string& bytes, uint16_t datagram_size = 0) {
  return Pack(Step{datagram_size, 20}) + Chunk(bytes);
}

}  // namespace

std::vector<std::string> Seeds() {
  constexpr uint64_t kSlice = wire::kSliceSlots;
  const auto frames = [](uint64_t number) { return Pack(Header(PacketKind::kFrames, number)); };
  const auto stream = [&](uint64_t number, uint64_t offset, const std::string& records) {
    return Burst(frames(number) + Pack(FrameType::kStream, offset) + records);
  };
  const auto bulk = [](uint64_t number) {
    return Pack(wire::BulkHeader{Header(PacketKind::kBulk, number), kSlice, 50 * number}) +
           std::string(50, 'b');
  };
  const std::string message = Record(RecordKind::kMessage, "hello");
  const std::string slice =
      Record(RecordKind::kSlice, Pack(wire::Slice{kSlice, {.length = 9000}, 0, 9000}));
  const std::string ack = Pack(FrameType::kAck, wire::AckHeader{3, 0, 10, 2, 0},
                               wire::AckRange{1, 1}, wire::AckRange{2, 0});
  const std::string scripts[] = {
      stream(1, message.size(), message) + stream(0, 0, message),
      stream(0, 2 * wire::kSureStreamWindow, message) +
          stream(1, wire::kStreamWindow - message.size(), message) + stream(2, 0, message),
      stream(0, 0,
             Record(RecordKind::kSlice, Pack(wire::Slice{2 * kSlice - 1, {.length = 9}, 0, 9}))),
      stream(0, 0, slice) +
          Burst(frames(1) + ack + Pack(FrameType::kCredit, 2 * wire::kStreamWindow)) +
          stream(2, slice.size(), Record(RecordKind::kCancelSlice, Pack(kSlice))),
      stream(0, 0, Record(RecordKind::kVerdict, Pack(wire::Verdict{kSlice, 5}))),
      Burst(frames(0) + Pack(FrameType::kReceipt, wire::Receipt{100, 1, 10})),
      Burst(bulk(0) + bulk(1), bulk(0).size()),
      Burst(Pack(wire::TrialHeader{Header(PacketKind::kTrial, 0), 24, 0, 1, 1})) +
          Burst(Pack(Header(PacketKind::kProbe, 1 << SealedLink::kEpochShift)) + "p"),
      Burst(Pack(Header(PacketKind::kGoodbye, 0), GoodbyeReason::kRestarting)),
      Burst(Pack(wire::PacketHeader::Make(kWireVersion, PacketKind::kReset, 0, 0, kRemote.id))),
  };
  std::vector<std::string> seeds;
  for (uint8_t mode = 0; mode < static_cast<uint8_t>(Mode::kCount); ++mode) {
    for (const std::string& script : scripts) seeds.push_back(Pack(mode) + script);
  }
  return seeds;
}

void Run(ConstBytes input) {
  Mode mode{};
  if (!Take(input, mode) || mode >= Mode::kCount) return;
  Victim victim(mode);
  for (Step step; Take(input, step);) victim.Receive(step, TakeChunk(input));
}

}  // namespace weft::fuzz
