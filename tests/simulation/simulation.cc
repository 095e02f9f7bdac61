#include "tests/simulation/simulation.h"

#include <algorithm>
#include <cstring>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft::simulation {
namespace {

bool SameBytes(ConstBytes a, ConstBytes b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

}  // namespace

ConstBytes SourceMemory() {
  static const std::vector<uint64_t> words = [] {
    std::vector<uint64_t> random(32 * kMiB / sizeof(uint64_t));
    std::generate(random.begin(), random.end(), std::mt19937_64());
    return random;
  }();
  return std::as_bytes(std::span(words));
}

Node::Node(const ConnectionOptions& options, const Instant& now, uint64_t seed, Tenant* shared)
    : link(now, seed),
      resources(link.receive_capacity()),
      tenant(shared != nullptr ? *shared : own_tenant),
      now_(now),
      random_(~seed) {
  connection.emplace(options, *this, resources, tenant, counters, now);
}

void Node::Seal(std::string_view secret, const SealParty& local, const SealParty& remote) {
  seal_workspace_ = std::make_unique<SealWorkspace>();
  seal.emplace(link, *seal_workspace_, counters, secret, local, remote);
  ConnectionOptions options = connection->options();
  options.max_datagram_size -= kSealSize;
  options.trailer_size = kSealSize;
  connection.emplace(options, *this, resources, tenant, counters, now_);
}

void Node::QueueMessages(size_t count, size_t max_size) {
  for (size_t i = 0; i < count; ++i) {
    const size_t offset = random_() % (SourceMemory().size() - max_size);
    backlog_.push_back(SourceMemory().subspan(offset, random_() % (max_size + 1)));
  }
  SendBacklog();
}

void Node::SendBacklog() {
  while (!backlog_.empty()) {
    const ConstBytes message = backlog_.front();
    const size_t head = random_() % (message.size() + 1);
    const ConstBytes body = message.subspan(head);
    const ConstBytes parts[] = {body.first(body.size() / 3), body.subspan(body.size() / 3)};
    if (!connection->SendParts(message.first(head), parts)) return;
    undelivered.push_back(message);
    backlog_.pop_front();
  }
}

PullId Node::StartPull(uint64_t offset, uint64_t length, uint64_t name) {
  const PullId id = pulls.size() + 1;
  Pull& pull = pulls[id] = {.source = {{name}, offset, length}};
  WEFT_CHECK(connection->StartPull(id, pull.source));
  ++open_pulls_;
  return id;
}

void Node::CancelPull(PullId id) {
  Pull& pull = pulls.at(id);
  const bool was_open = !pull.result && !pull.cancelled;
  if (connection->CancelPull(id) != was_open) violations.push_back(Concat("wrong cancel of ", id));
  if (!was_open) return;
  pull.cancelled = true;
  --open_pulls_;
}

void Node::Poll(SimulatedLink& inbound) {
  if (now_ < paused_until) return;
  while (inbound.next_arrival() <= now_) {
    IncomingBurst burst = inbound.Receive().front();
    while (const std::optional<PacketRun> run = TakeRun(burst)) {
      if (!connection) {
        SendReset(*run, link, burst.from);
      } else {
        connection->Receive(now_, seal ? seal->Open(*run) : *run);
      }
    }
  }
  if (!connection) return;
  if (connection->all_acknowledged() && !undelivered.empty()) {
    violations.emplace_back("a message was acknowledged before its delivery");
    undelivered.clear();
  }
  SendBacklog();
  if (connection->NextDeadline() <= now_)
    connection->Transmit(now_, seal ? static_cast<Link&>(*seal) : link, {});
}

Instant Node::NextEvent() const {
  const Instant deadline = connection ? connection->NextDeadline() : kNever;
  return std::max(paused_until, std::min(deadline, peer->link.next_arrival()));
}

bool Node::is_done() const {
  return backlog_.empty() && open_pulls_ == 0 && connection->all_acknowledged();
}

void Node::OnMessage(const SplitBytes& split) {
  std::vector<std::byte> scratch;
  const ConstBytes message = split.Join(scratch);
  ++messages_received;
  if (peer->undelivered.empty() || !SameBytes(message, peer->undelivered.front())) {
    violations.push_back(Concat("message ", messages_received, " is not the one sent"));
  }
  if (!peer->undelivered.empty()) peer->undelivered.pop_front();
  if (after_message) after_message();
}

ErrorCode Node::OnPullData(PullId id, const PullData& data) {
  Pull& pull = pulls.at(id);
  if (pull.result || pull.cancelled || !RangeFits(data.offset, data.size, pull.source.length)) {
    violations.push_back(Concat("pull ", id, " was written to out of turn or out of bounds"));
    return ErrorCode::kInternal;
  }
  const ErrorCode error = before_pull_data ? before_pull_data(id) : ErrorCode::kOk;
  if (error != ErrorCode::kOk) return error;
  pull.destination.resize(pull.source.length);
  data.CopyTo(pull.destination.data());
  return ErrorCode::kOk;
}

void Node::OnPullDone(PullId id, ErrorCode error) {
  Pull& pull = pulls.at(id);
  if (pull.result || pull.cancelled) violations.push_back(Concat("pull ", id, " ended twice"));
  if (error == ErrorCode::kOk &&
      !SameBytes(pull.destination,
                 SourceMemory().subspan(pull.source.offset, pull.source.length))) {
    violations.push_back(Concat("pull ", id, " brought the wrong bytes"));
  }
  pull.result = error;
  pull.destination = decltype(pull.destination)();
  completion_order.push_back(id);
  --open_pulls_;
}

ErrorCode Node::ReadSource(const PullSource& source, const PullRoom& room) {
  if (source_error != ErrorCode::kOk) return source_error;
  if (source.name[0] == kMissingSource) return ErrorCode::kInvalidKey;
  if (!RangeFits(source.offset, source.length, SourceMemory().size()))
    return ErrorCode::kOutOfRange;
  const uint64_t begin = source.offset + room.offset;
  if (begin < unreadable.end && unreadable.begin < begin + room.size) return ErrorCode::kDataLoss;
  const size_t first = room.size / 3;
  room.Fill(0, SourceMemory().data() + begin, first);
  room.Fill(first, SourceMemory().data() + begin + first, room.size - first);
  return ErrorCode::kOk;
}

Simulation::Simulation(uint64_t seed, const Path& path, size_t max_datagram_size, bool reliable)
    : left({.local_id = kLeftId,
            .remote_id = kRightId,
            .max_datagram_size = max_datagram_size,
            .reliable = reliable,
            .flows = reliable ? 1 : kMaxFlows},
           now, 2 * seed),
      right({.local_id = kRightId,
             .remote_id = kLeftId,
             .max_datagram_size = max_datagram_size,
             .reliable = reliable,
             .flows = reliable ? 1 : kMaxFlows},
            now, 2 * seed + 1) {
  left.peer = &right;
  right.peer = &left;
  SetPaths(path);
}

void Simulation::Seal(std::string_view left_secret, std::string_view right_secret) {
  const SealParty left_party{kLeftId, {.seed = {std::byte{1}}}};
  const SealParty right_party{kRightId, {.seed = {std::byte{2}}}};
  left.Seal(left_secret, left_party, right_party);
  right.Seal(right_secret, right_party, left_party);
}

bool Simulation::RunUntil(const std::function<bool()>& condition, Duration limit) {
  const Instant end = now + limit;
  while (!condition()) {
    if (now >= end) return false;
    now = std::clamp(std::min(left.NextEvent(), right.NextEvent()), std::min(now + kPollTime, end),
                     end);
    left.Poll(right.link);
    right.Poll(left.link);
  }
  return true;
}

void Simulation::RunFor(Duration span) {
  RunUntil([] { return false; }, span);
}

std::vector<std::string> Simulation::Finish() {
  std::vector<std::string> problems;
  const auto is_home = [](const Node& node) {
    return node.is_done() && node.resources.blocks_in_use() == 0 && node.resources.pullers() == 0;
  };
  if (!RunUntil([&] { return is_home(left) && is_home(right); })) {
    problems.emplace_back(left.is_done() && right.is_done() ? "buffers were not given back"
                                                            : "the work never finished");
  }
  for (const Node* node : {&left, &right}) {
    problems.insert(problems.end(), node->violations.begin(), node->violations.end());
    if (!node->undelivered.empty()) problems.emplace_back("messages were not delivered");
    if (node->connection->state() != ConnectionState::kOpen) {
      problems.emplace_back("the connection ended");
    }
  }
  return problems;
}

}  // namespace weft::simulation
