#include "dataplane/library/client/introductions.h"

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/base/warning.h"

namespace weft::internal {

void Introductions::Ask(attach::PairIds pair) {
  // An endpoint that posts many sends without a poll has yet to see what its peers asked for.
  Mailbox* mailbox = find_(pair.own).mailbox;
  if (mailbox == nullptr || mailbox->HasPairingWith(pair.peer)) return;
  if (wanted_.insert(pair).second) unasked_.push_back(pair);
  SendRequest();
}

void Introductions::SendRequest() {
  if (asking_) return;
  attach::Introduce request{.heard = heard_};
  for (; !unasked_.empty() && request.pairs.size() < attach::Introduce::kMaxPairs;
       unasked_.pop_front()) {
    if (wanted_.contains(unasked_.front())) request.pairs.push_back(unasked_.front());
  }
  if (request.pairs.empty()) return;
  const auto on_answer = [this, pairs = request.pairs](const auto& answer) {
    OnAnswer(pairs, answer);
  };
  asking_ = socket_.Send(request, {}, on_answer).ok();
  if (asking_) return;
  for (const attach::PairIds pair : request.pairs) wanted_.erase(pair);
}

void Introductions::OnAnswer(std::span<const attach::PairIds> pairs,
                             const Result<Answer<attach::Introduce>>& answer) {
  asking_ = false;
  const ErrorCode code = answer.status().code();
  // A refusal is of the first pair alone.
  const size_t settled = answer.ok() ? std::min<size_t>(answer->reply.introduced, pairs.size()) : 1;
  for (const attach::PairIds pair : pairs.first(settled)) wanted_.erase(pair);
  unasked_.insert(unasked_.begin(), pairs.begin() + static_cast<ptrdiff_t>(settled), pairs.end());
  if (code == ErrorCode::kGatewayUnavailable) return;
  Mailbox* mailbox = find_(pairs[0].own).mailbox;
  if (!answer.ok() && code != ErrorCode::kTryAgain && mailbox != nullptr) {
    mailbox->PostRefusal(pairs[0].peer, answer.status());
  }
  SendRequest();
}

void Introductions::ForgetGateway() {
  wanted_.clear();
  unasked_.clear();
  heard_ = 0;
}

void Introductions::OnIntroduction(const attach::Introduction& introduction,
                                   std::span<PrivateFd> fds) {
  const attach::PairIds pair{introduction.endpoint, introduction.peer};
  ++heard_;
  wanted_.erase(pair);
  const Endpoint endpoint = find_(pair.own);
  if (endpoint.mailbox == nullptr) return;
  const bool has_descriptors = fds.size() == introduction.descriptors;
  Result<Pairing> pairing = neighbours_.Pair(introduction, fds);
  if (pairing.ok()) return endpoint.mailbox->PostPairing(*std::move(pairing));

  // The peer then asks again.
  socket_.Send(attach::Decline{pair, has_descriptors}, {}, [](const auto&) {}).IgnoreError();
  if (const auto skipped = warnings_.Admit()) {
    WarnProgram(Concat(domain_, "/", endpoint.name, " has no room for a channel to ",
                       introduction.peer_name, ": ", pairing.status().message(), *skipped));
  }
  endpoint.mailbox->PostShortage(pair.peer, {introduction.peer_name, pairing.status(), true});
}

void Introductions::OnDeclined(const attach::Declined& declined) {
  Mailbox* mailbox = find_(declined.pair.own).mailbox;
  if (mailbox == nullptr) return;
  const Status cause(
      ErrorCode::kResourceExhausted,
      declined.lacks_memory != 0
          ? "it cannot map another channel: its program is at its limit on memory (ulimit -v)"
          : "it has no room for another channel: its program is at its limit on file "
            "descriptors (ulimit -n)");
  mailbox->PostShortage(declined.pair.peer, {declined.peer_name, cause});
}

void Introductions::TellOfEnds() {
  neighbours_.ForEachEnded([this](EndpointId own, EndpointId peer) {
    if (Mailbox* mailbox = find_(own).mailbox) mailbox->PostEnded(peer);
  });
}

}  // namespace weft::internal
