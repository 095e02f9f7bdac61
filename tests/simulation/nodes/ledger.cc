#include "tests/simulation/nodes/ledger.h"

#include <algorithm>
#include <cstring>

#include "tests/simulation/nodes/world.h"

namespace weft::simulation {
namespace {

constexpr std::byte kPoison{0xdd};

bool IsAtomic(const Entry& entry) {
  return entry.operation == Operation::kAtomic || entry.operation == Operation::kFetchAtomic;
}

uint64_t WordAt(ConstBytes bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes.data(), kWord);
  return word;
}

bool HasPattern(ConstBytes bytes, uint64_t id) {
  static std::vector<std::byte> expected;
  expected.resize(std::max(expected.size(), bytes.size() + 1));
  FillPattern({expected.data(), bytes.size()}, id);
  return std::memcmp(bytes.data(), expected.data(), bytes.size()) == 0;
}

bool IsAll(ConstBytes bytes, std::byte value) {
  return bytes.empty() ||
         (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

bool IsWiped(ConstBytes bytes) { return IsAll(bytes, std::byte{0}); }

std::ostream& operator<<(std::ostream& out, const Entry& entry) {
  constexpr std::string_view kWindows[] = {"region", "grant", "registration"};
  out << OperationName(entry.operation) << " #" << entry.id << " of " << entry.party->name << " ("
      << entry.buffer.size() << " bytes, " << (entry.peer != nullptr ? entry.peer->name : "anyone");
  if (entry.window != nullptr) out << "'s " << kWindows[static_cast<size_t>(entry.window->kind)];
  return out << ", level " << static_cast<int>(entry.level) << (entry.silent ? ", inject)" : ")");
}

std::string Name(const Entry& entry) {
  std::ostringstream text;
  text << entry;
  return text.str();
}

void Check(bool holds, const Entry& entry, std::string_view complaint) {
  if (!holds) World::Get().Fail(Concat(Name(entry), " ", complaint));
}

}  // namespace

void FillPattern(MutableBytes bytes, uint64_t id) {
  const uint64_t step = (2 * id + 1) * 0x9e3779b97f4a7c15;
  uint64_t word = id;
  for (; bytes.size() >= kWord; bytes = bytes.subspan(kWord), word += step) {
    std::memcpy(bytes.data(), &word, kWord);
  }
  std::memcpy(bytes.data(), &word, bytes.size());
}

void Wipe(MutableBytes bytes) {
  // Reading first leaves alone the pages that nobody has touched.
  if (!IsWiped(bytes)) std::memset(bytes.data(), 0, bytes.size());
}

bool HasPoison(ConstBytes bytes) {
  return std::search_n(bytes.begin(), bytes.end(), kWord, kPoison) != bytes.end();
}

MutableBytes Window::View(uint64_t offset, uint64_t size) {
  return (offset < at_closing.size() ? MutableBytes(at_closing) : bytes).subspan(offset, size);
}

void Window::Close() {
  closed = true;
  at_closing.assign(bytes.data(), bytes.data() + used);
  std::memset(bytes.data(), static_cast<int>(kPoison), used);
}

void Ledger::Accept(const Entry& entry) { World::Get().Note(Name(entries_.emplace_back(entry))); }

const Entry& Ledger::Complete(const Party& party, const Completion& completion, const Party* from) {
  World::Get().Note(Concat("#", completion.context, " ends: ", completion.status.ToString()));
  Require(completion.context - 1 < entries_.size() && at(completion.context).party == &party,
          party.name, " got a completion that is not its own");
  Entry& entry = at(completion.context);
  Check(!std::exchange(entry.ended, true), entry, "ended twice");
  Check(completion.operation == entry.operation, entry, "ended as another operation");
  entry.error = completion.status.code();
  entry.next_id_at_end = next_id();
  Check(!entry.cancelled || entry.error == ErrorCode::kCancelled, entry, "outlived its cancel");
  entry.aborted = entry.cancelled && !completion.status.message().ends_with("cancelled it");

  const bool receives = entry.operation == Operation::kReceive;
  if (receives && (entry.error == ErrorCode::kOk || entry.error == ErrorCode::kTruncated)) {
    CheckMessage(entry, completion, from);
  } else if (entry.error != ErrorCode::kOk) {
    if (receives && (!entry.cancelled || entry.aborted)) {
      Check(entry.peer != nullptr || from != nullptr || party.gone, entry, "failed unmatched");
      if (entry.peer == nullptr) entry.peer = from;
      failed_receives_[{entry.peer, &party}] += outages_outlast_patience || entry.aborted ? 1 : 0;
    }
    CheckFailure(entry, completion.status);
    Check(entry.operation != Operation::kRead || !HasPoison(entry.buffer), entry,
          "read memory whose key had been withdrawn");
  } else if (entry.window != nullptr) {
    CheckAccess(entry);
  }
  Wipe(entry.buffer);
  return entry;
}

void Ledger::Notify(const Party& party, const Completion& completion) {
  World::Get().Note(Concat(party.name, " hears of #", completion.data));
  Require(completion.data - 1 < entries_.size(), party.name, " got data that nobody sent");
  Entry& entry = at(completion.data);
  const bool reads = completion.operation == Operation::kRemoteRead;
  Check(entry.has_data && entry.peer == &party && reads == (entry.operation == Operation::kRead),
        entry, "notified the wrong program, or as another operation");
  Check(!std::exchange(entry.notified, true), entry, "notified twice");
  entry.notified_early = !entry.ended;
  uint64_t size = 0;
  for (const Layout::Piece& piece : entry.remote.pieces) size += piece.size;
  Check(completion.size == size, entry, "notified with another size");
  // The owner takes what has been read for its own again.
  reads ? Wipe(entry.window->View(entry.offset, entry.buffer.size())) : CheckLanded(entry);
  for (const Entry& earlier : entries_) {
    // The owner of a registration hears of a read only once no device can be reading it.
    const bool may_lag = earlier.operation == Operation::kRead &&
                         earlier.window->kind == Window::Kind::kRegistration;
    const bool came_first = earlier.has_data && !may_lag && earlier.party == entry.party &&
                            earlier.peer == &party && earlier.ended &&
                            earlier.error == ErrorCode::kOk && earlier.next_id_at_end <= entry.id;
    Check(!came_first || earlier.notified, entry, "notified ahead of one that had ended");
  }
}

// From the first report on, whether to the writer or to its peer, the memory may be used again.
void Ledger::CheckLanded(Entry& write) {
  const MutableBytes written = write.window->View(write.offset, write.buffer.size());
  if (std::exchange(write.landed, true)) {
    return Check(IsWiped(written), write, "wrote again after it was reported");
  }
  Check(HasPattern(write.remote.Take(written), write.id), write,
        "was reported but its bytes are not there");
  Check(IsWiped(written), write, "wrote into the gaps of its target");
}

void Ledger::CheckTouch(ConstBytes bytes) const {
  for (const Entry& entry : entries_) {
    Check(!entry.ended || !Overlap(entry.buffer, bytes), entry,
          "had its buffer touched by a device after its end");
  }
  for (const Window& window : windows) {
    Require(!window.closed || !Overlap(window.bytes, bytes), "a device touched memory of ",
            window.owner->name, " after its key was withdrawn");
  }
}

// A send that was reported as complete may be lost only if its receiver dies, a node stays away
// past its timeout, or its sender and that sender's gateway both die.
bool Ledger::MustArrive(const Entry& send) const {
  if (send.error != ErrorCode::kOk || !(send.ended || send.silent) || send.peer->gone) return false;
  const Party& sender = *send.party;
  if (!sender.gone || sender.flushed) return true;
  if (send.ended && send.level != CompletionLevel::kInject) return true;
  // A fenced inject is not complete when its call returns.
  if (!send.ended && send.fenced) return false;
  const bool direct =
      sender.shared_memory != nullptr && sender.shared_memory == send.peer->shared_memory;
  return direct || !(sender.lost_with_gateway || a_node_stayed_away);
}

bool Ledger::MustNotify(const Entry& access) const {
  if (!access.has_data || access.error != ErrorCode::kOk) return false;
  // A registration's owner gives a read up if the reader is out of reach before it has confirmed.
  const bool given_up = a_node_stayed_away && access.operation == Operation::kRead &&
                        access.window->kind == Window::Kind::kRegistration;
  return !given_up && !access.party->gone && !access.peer->gone;
}

bool Ledger::IsExcused(const Entry& entry) const {
  const bool peer_gone = entry.peer != nullptr && entry.peer->gone;
  const auto may_be_other_half = [&](const Entry& other) {
    const Operation opposite =
        entry.operation == Operation::kSend ? Operation::kReceive : Operation::kSend;
    return entry.window == nullptr && other.operation == opposite && other.party == entry.peer &&
           other.cancelled && (other.aborted || !other.ended) &&
           (other.peer == nullptr || other.peer == entry.party);
  };
  switch (entry.error) {
    case ErrorCode::kCancelled:  // Also when the other end has given the operation up.
      return entry.cancelled || entry.party->gone || peer_gone || outages_outlast_patience ||
             std::ranges::any_of(entries_, may_be_other_half);
    case ErrorCode::kPeerGone:
      return peer_gone;
    case ErrorCode::kInvalidKey:
      return entry.window != nullptr && (entry.window->withdrawn || peer_gone);
    case ErrorCode::kPeerUnreachable:
    case ErrorCode::kGatewayUnavailable:
      return outages_outlast_patience;
    case ErrorCode::kOutcomeUnknown:
      return IsAtomic(entry) && (gateway_was_killed || outages_outlast_patience);
    default:
      return false;
  }
}

void Ledger::CheckFailure(const Entry& entry, const Status& status) const {
  Check(IsExcused(entry), entry, "failed for no reason: " + status.ToString());
  Check(entry.peer == nullptr || entry.operation == Operation::kReceive ||
            status.message().find(entry.peer->name) != std::string_view::npos,
        entry, "failed without naming its peer: " + status.ToString());
}

void Ledger::CheckMessage(const Entry& receive, const Completion& completion, const Party* from) {
  const uint64_t id = receive.tagged ? completion.tag >> 1 : WordAt(receive.buffer);
  Check(id - 1 < entries_.size(), receive, "got a message that nobody sent");
  Entry& send = at(id);
  Check(send.operation == Operation::kSend && send.peer == receive.party && send.party == from &&
            send.tagged == receive.tagged && send.large == receive.large &&
            (receive.peer == nullptr || receive.peer == from),
        send, "met the wrong receive");
  Check(std::exchange(send.taken_by, receive.id) == 0, send, "arrived twice");
  Check(send.ended || send.error == ErrorCode::kOk, send, "arrived though it was refused");
  const size_t size = std::min(send.buffer.size(), receive.buffer.size());
  Check(completion.size == size && completion.message_size == send.buffer.size() &&
            completion.status.ok() == (size == send.buffer.size()),
        send, "arrived with another size");
  Check(HasPattern(receive.buffer.first(size), id), send, "arrived damaged");
  Check(IsWiped(receive.buffer.subspan(size)), receive, "was written past its message");
}

void Ledger::CheckAccess(Entry& entry) {
  Check(!entry.too_late, entry, "succeeded with a key that had been withdrawn");
  if (IsAtomic(entry)) {
    Check(WordAt(entry.window->View(entry.offset, kWord)) == entry.id, entry,
          "succeeded but was not applied exactly once");
    Check(entry.operation == Operation::kAtomic || WordAt(entry.buffer.subspan(kWord)) == 0, entry,
          "fetched a wrong value");
  } else if (entry.operation == Operation::kRead) {
    Check(HasPattern(entry.local.Take(entry.buffer), entry.id), entry, "read wrong bytes");
    Check(IsWiped(entry.buffer), entry, "read into the gaps of its buffer");
  } else {
    CheckLanded(entry);
  }
}

std::string Ledger::Outstanding() const {
  auto excuses = failed_receives_;
  for (const Entry& entry : entries_) {
    if (entry.operation == Operation::kReceive) continue;
    if (!entry.ended && !entry.silent && !entry.party->gone) return Name(entry) + " has not ended";
    if (MustNotify(entry) && !entry.notified) return Name(entry) + " has not notified";
    if (entry.operation != Operation::kSend || entry.taken_by != 0 || !MustArrive(entry)) continue;
    if (--excuses[{entry.party, entry.peer}] < 0) return Name(entry) + " has not arrived";
  }
  return {};
}

void Ledger::RequireAllEnded(const Party& party) const {
  for (const Entry& entry : entries_) {
    Check(entry.party != &party || entry.ended || entry.silent, entry, "never ended");
  }
}

void Ledger::CheckMemory() const {
  for (const Entry& entry : entries_) {
    Check(!entry.ended || IsWiped(entry.buffer), entry, "had its buffer written after its end");
    const bool withdrawn = entry.cancelled && entry.ended && !entry.aborted;
    Check(!withdrawn || entry.taken_by == 0, entry, "arrived though it was cancelled");
    if (entry.window == nullptr) continue;
    const bool succeeded = entry.ended && entry.error == ErrorCode::kOk;
    if (IsAtomic(entry)) {
      const uint64_t sum = WordAt(entry.window->View(entry.offset, kWord));
      Check(sum == entry.id ? !withdrawn : sum == 0 && !succeeded, entry, "was applied too often");
    } else if (entry.operation == Operation::kWrite &&
               (entry.landed || (withdrawn && !entry.rewrites))) {
      Check(IsWiped(entry.window->View(entry.offset, entry.buffer.size())), entry,
            "wrote after its end");
    }
  }
  for (const Window& window : windows) {
    if (!window.closed) continue;
    const size_t poisoned = window.at_closing.size();
    Require(IsAll(window.bytes.first(poisoned), kPoison) &&
                IsWiped(window.bytes.first(window.used).subspan(poisoned)),
            "memory of ", window.owner->name, " was written after its key was withdrawn");
  }
}

// Receives match in the order posted, so among messages that the same receives would take, a later
// one has a later receive.
void Ledger::CheckOrder() const {
  std::map<std::tuple<const Party*, const Party*, bool, bool>, uint64_t> last_receive;
  for (const Entry& send : entries_) {
    if (send.taken_by == 0) continue;
    uint64_t& last = last_receive[{send.party, send.peer, send.tagged, send.large}];
    Check(std::exchange(last, send.taken_by) < send.taken_by, send, "overtook an earlier message");
  }
}

std::string Ledger::Summary() const {
  std::map<ErrorCode, size_t> counts;
  for (const Entry& entry : entries_) counts[entry.error] += entry.ended ? 1 : 0;
  const auto count = [this](auto is_such) { return std::ranges::count_if(entries_, is_such); };
  const auto succeeded = [](const Entry& entry) {
    return entry.ended && entry.error == ErrorCode::kOk;
  };
  std::string text =
      Concat(" early_notices=", count([](const Entry& e) {
               return e.notified_early && e.window->kind != Window::Kind::kRegistration;
             }),
             " read_notices=",
             count([](const Entry& e) { return e.notified && e.operation == Operation::kRead; }),
             " strides=", count([&](const Entry& e) { return succeeded(e) && e.remote.stride; }),
             " lists=", count([&](const Entry& e) {
               return succeeded(e) && !e.remote.stride && e.remote.pieces.size() > 1;
             }),
             " aborts=", count([](const Entry& e) { return e.aborted; }),
             " rewrites=", count([&](const Entry& e) { return succeeded(e) && e.rewrites; }));
  for (const auto& [code, ended] : counts) text += Concat(" ", ErrorCodeName(code), "=", ended);
  return text;
}

}  // namespace weft::simulation
