#include "tests/support/efa_model/wire.h"

#include <algorithm>
#include <utility>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Of one call to Advance, which holds the node's lock. A step of RDMA costs more than others.
constexpr int kStepBudget = 64;
constexpr int kRdmaStepCost = 16;
constexpr microseconds kFirstRnrPause{50};
constexpr uint32_t kMostRnrDoublings = 8;
constexpr milliseconds kRetransmitInterval{20};
constexpr uint64_t kPartsPerMillion = 1'000'000;

bool IsLocalError(uint32_t error) { return error >= kQpFault && error <= kTooLong; }
bool MayHaveArrived(uint32_t error) {
  return error == kFlushed || error == kRemoteReset || error == kWentSilent;
}

}  // namespace

void Wire::Submit(QueuePair& qp, std::vector<Request> requests) {
  if (requests.empty()) return;
  node_.Count(qp.device().number, kDoorbells);
  const Clock::time_point now = Clock::now();
  for (Request& request : requests) {
    if (qp.state() == IBV_QPS_ERR) request.outcome = kFlushed;
    request.left_before_silence = !Silent(request);
    Schedule(now + Jitter(), std::move(request));
  }
}

void Wire::Advance() {
  if (due_.empty()) return;
  const Clock::time_point now = Clock::now();
  for (int budget = kStepBudget; budget > 0 && NextDue() <= now; --budget) {
    Request request = std::move(due_.extract(due_.begin()).mapped());
    if (const std::optional<uint32_t> outcome = request.outcome) {
      Complete(request, *outcome);
      if (request.qp == nullptr) continue;
      if (*outcome == kQpFault || (IsLocalError(*outcome) && node_.profile().local_errors_kill)) {
        request.qp->Fail(kFlushed);
      }
      continue;
    }
    if (request.operation != Operation::kSend) budget -= kRdmaStepCost;
    const Clock::duration wait = Step(request);
    Schedule(now + wait, std::move(request));
  }
}

Clock::time_point Wire::NextDue() const {
  return due_.empty() ? Clock::time_point::max() : due_.begin()->first;
}

void Wire::Flush(QueuePair& qp, uint32_t first_error) {
  for (Request& request : Extract(qp)) {
    if (!request.outcome && !Silent(request)) delivery_.MaybeSend(request);
    Complete(request, std::exchange(first_error, kFlushed));
  }
}

void Wire::Abandon(QueuePair& qp) {
  for (Request& request : Extract(qp)) {
    const bool on_its_way = request.operation == Operation::kSend && !request.outcome &&
                            delivery_.CheckLocally(request) == kOk && node_.OneIn(2);
    if (!on_its_way) continue;
    std::vector<std::byte> payload(request.length());
    delivery_.Gather(request, payload.data());
    request.inline_data = std::move(payload);
    request.qp = nullptr;
    request.rnr_retry = 0;
    Schedule(Clock::now() + 20 * Jitter(), std::move(request));
  }
}

Clock::duration Wire::Step(Request& request) {
  if (const uint32_t error = delivery_.CheckLocally(request); error != kOk) {
    return Conclude(request, error);
  }
  if (!request.srd) {
    const bool lost =
        Silent(request) || node_.Random(kPartsPerMillion) < node_.profile().ud_loss_ppm;
    if (!lost) delivery_.Attempt(request);
    return Conclude(request, kOk);
  }
  if (!std::exchange(request.started, true)) {
    if (const uint32_t error = InjectedError(request); error != kOk)
      return Conclude(request, error);
  }
  if (Silent(request)) return StepInSilence(request);
  request.silent_since.reset();
  request.device->answered_by[request.destination] = true;

  const std::optional<uint32_t> outcome = delivery_.Attempt(request);
  if (!outcome) return Jitter();
  if (*outcome == kReceiverNotReady) {
    node_.Count(request.device->number, kRnrs);
    const uint32_t earlier = request.rnrs++;
    if (request.rnr_retry == kRetryForEver || earlier < request.rnr_retry) {
      return kFirstRnrPause * (1 << std::min(earlier, kMostRnrDoublings)) + Jitter();
    }
  }
  return Conclude(request, *outcome);
}

Clock::duration Wire::StepInSilence(Request& request) {
  const uint32_t device = request.device->number;
  const bool answered = request.device->answered_by[request.destination];
  // Perhaps only the acknowledgement was lost.
  if (std::exchange(request.left_before_silence, false) && answered) delivery_.MaybeSend(request);
  const Clock::time_point now = Clock::now();
  if (!request.silent_since) request.silent_since = now;
  if (now - *request.silent_since < milliseconds(node_.profile().timeout_ms)) {
    node_.Count(device, kRetransmitPackets);
    node_.Count(device, kRetransmitBytes, std::min<uint64_t>(request.length(), kMaxMessageBytes));
    return kRetransmitInterval;
  }
  node_.Count(device, kRetransmitTimeouts);
  node_.Count(device, kUnresponsiveEvents);
  return Conclude(request, answered ? kWentSilent : kNeverAnswered);
}

Clock::duration Wire::Conclude(Request& request, uint32_t outcome) {
  if (MayHaveArrived(outcome) && !Silent(request)) delivery_.MaybeSend(request);
  request.outcome = outcome;
  return Jitter();
}

uint32_t Wire::InjectedError(const Request& request) {
  if (request.qp == nullptr) return kOk;
  const bool send = request.operation == Operation::kSend;
  DeviceState& device = node_.network().device(request.device->number);
  for (uint64_t left = device.injections_left; left > 0;) {
    if (device.injected_into == (send ? Requests::kRdma : Requests::kSends)) break;
    if (device.injections_left.compare_exchange_weak(left, left - 1)) return device.injected_error;
  }
  if (node_.Random(kPartsPerMillion) >= node_.profile().error_ppm) return kOk;
  constexpr std::array kTransient = {kRemoteReset, kWentSilent, kReceiverNotReady};
  const bool may_be_unready = send && request.rnr_retry != kRetryForEver;
  return kTransient[node_.Random(may_be_unready ? 3 : 2)];
}

bool Wire::Silent(const Request& request) const {
  const DeviceState& source = node_.network().device(request.device->number);
  return source.failed() || node_.network().device(request.destination).failed() ||
         source.silenced_towards[request.destination / kDevicesPerHost];
}

void Wire::Complete(const Request& request, uint32_t outcome) {
  if (request.qp == nullptr) return;
  const uint32_t device = request.device->number;
  const bool read = request.operation == Operation::kRead;
  const bool write = request.operation == Operation::kWrite;
  if (outcome != kOk) {
    node_.Count(device, kErrors);
    if (read || write) node_.Count(device, read ? kReadErrors : kWriteErrors);
  } else {
    node_.Count(device, read ? kReads : write ? kWrites : kSends);
    node_.Count(device, read ? kReadBytes : write ? kWriteBytes : kSendBytes, request.length());
    if (request.inline_data) node_.Count(device, kInlineSends);
    if (read && request.between_regions) {
      node_.Count(device, kRegionReads);
      node_.Count(device, kRegionReadBytes, request.length());
    }
  }
  request.qp->shape().send_completions->Push(
      {.id = request.id,
       .status = static_cast<uint8_t>(outcome),
       .flags = static_cast<uint8_t>(CompletionEntry::kOfSendQueue |
                                     CompletionEntry::FlagsOf(request.operation)),
       .qpn = static_cast<uint16_t>(request.source_qpn)});
}

std::vector<Request> Wire::Extract(const QueuePair& qp) {
  std::vector<Request> requests;
  for (auto entry = due_.begin(); entry != due_.end();) {
    const auto current = entry++;
    if (current->second.qp == &qp) requests.push_back(std::move(due_.extract(current).mapped()));
  }
  return requests;
}

void Wire::Schedule(Clock::time_point time, Request request) {
  due_.emplace(time, std::move(request));
}

Clock::duration Wire::Jitter() {
  // Now and then a packet takes a much slower path.
  const uint64_t most_ns = node_.profile().reorder_us * 1000 * (node_.OneIn(64) ? 10 : 1);
  return std::chrono::nanoseconds(node_.Random(most_ns));
}

}  // namespace weft::efa_model
