// What the programs asked for and were told, and the judge of whether that may be so.
//
// Each operation has memory of its own at both ends, which is wiped once Weft has reported that it
// is done with it. A late read then carries wrong bytes, and a late write shows at the end.
// A window that has closed is filled with poison, which must never be seen anywhere else.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "dataplane/base/bytes.h"
#include "dataplane/base/overlap.h"
#include "tests/simulation/nodes/layout.h"
#include "weft/operations.h"

namespace weft::simulation {

struct Party {
  std::string name;
  bool gone = false;     // It has died, or has begun to close.
  bool flushed = false;  // It closed, and was told that its messages had arrived.
  // It has ended, and its gateway was killed or had stopped before all that it sent was safe.
  bool lost_with_gateway = false;
  // Its messages to those of this node go through no gateway. Null if all do.
  const void* shared_memory = nullptr;
};

// Memory that a program has opened to the others.
struct Window {
  enum class Kind : uint8_t { kRegion, kGrant, kRegistration };

  // As Weft left it.
  MutableBytes View(uint64_t offset, uint64_t size);
  // Its revocation or deregistration has been reported.
  void Close();

  Kind kind = Kind::kRegion;
  const Party* owner = nullptr;
  MutableBytes bytes;
  uint64_t key = 0;
  uint64_t other_key = 0;  // It opens the same bytes, and is withdrawn just after `key`.
  uint64_t base = 0;
  uint64_t used = 0;
  bool withdrawn = false;  // Its revocation or deregistration has begun.
  bool closed = false;
  bool expires = false;  // It only reads. When it expires it is withdrawn, and wiped at once.
  std::vector<std::byte> at_closing;
};

// One operation.
struct Entry {
  uint64_t id = 0;  // Its context, and the seed of its bytes.
  Operation operation = Operation::kNone;
  const Party* party = nullptr;
  const Party* peer = nullptr;  // Null for a receive from anyone.
  MutableBytes buffer;          // For an atomic, the operand and then the result.
  bool tagged = false;
  bool large = false;  // The low bit of the tag, which picks receives with room for it.
  bool silent = false;
  bool fenced = false;
  CompletionLevel level = CompletionLevel::kInject;
  Window* window = nullptr;
  uint64_t offset = 0;
  Layout local;           // Of a read or a write, within `buffer`.
  Layout remote;          // Within as many bytes of the window, from `offset` on.
  bool too_late = false;  // Its window had been withdrawn.
  bool has_data = false;  // It is a read or a write whose data is its id.
  bool rewrites = false;  // It is a write to the very bytes of one that has failed.

  bool notified = false;        // Its peer has had the data.
  bool notified_early = false;  // That was before the operation had ended.
  bool landed = false;          // Its bytes were found in the window, and wiped there.
  uint64_t next_id_at_end = 0;
  bool cancelled = false;
  bool aborted = false;  // Its cancel said that it had begun, so it may have taken effect.
  bool ended = false;
  ErrorCode error = ErrorCode::kOk;
  uint64_t taken_by = 0;  // The receive.
};

inline constexpr size_t kWord = sizeof(uint64_t);

// The first word is the id.
void FillPattern(MutableBytes bytes, uint64_t id);
void Wipe(MutableBytes bytes);
// Whether a word's worth of what fills closed windows is among them.
bool HasPoison(ConstBytes bytes);

class Ledger {
 public:
  uint64_t next_id() const { return entries_.size() + 1; }
  Entry& at(uint64_t id) { return entries_[id - 1]; }
  void Accept(const Entry& entry);
  // `from` is the party that the completion names, if any.
  const Entry& Complete(const Party& party, const Completion& completion, const Party* from);
  // The party has had the data of a peer's read or write.
  void Notify(const Party& party, const Completion& completion);
  // A device is reading or writing these bytes now.
  void CheckTouch(ConstBytes bytes) const;

  // Something that is still due to happen, or else empty.
  std::string Outstanding() const;
  void RequireAllEnded(const Party& party) const;
  // Once nothing is outstanding and the network is empty.
  void CheckMemory() const;
  void CheckOrder() const;
  std::string Summary() const;

  std::deque<Window> windows;
  bool outages_outlast_patience = false;
  bool gateway_was_killed = false;
  bool a_node_stayed_away = false;  // Past its timeout, at any time in the run.

 private:
  bool IsExcused(const Entry& entry) const;
  bool MustArrive(const Entry& send) const;
  bool MustNotify(const Entry& access) const;
  void CheckFailure(const Entry& entry, const Status& status) const;
  void CheckMessage(const Entry& receive, const Completion& completion, const Party* from);
  static void CheckAccess(Entry& entry);
  static void CheckLanded(Entry& write);

  std::deque<Entry> entries_;
  // By sender and receiver. Each may have taken a message with it, and has said so.
  std::map<std::pair<const Party*, const Party*>, int> failed_receives_;
};

}  // namespace weft::simulation
