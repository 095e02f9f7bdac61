// What the device does with posted requests: when, in what order, and with what outcome.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "tests/support/efa_model/delivery.h"
#include "tests/support/efa_model/queue_pair.h"

namespace weft::efa_model {

class Wire {
 public:
  explicit Wire(Node& node) : node_(node), delivery_(node) {}

  // One doorbell's worth of requests.
  void Submit(QueuePair& qp, std::vector<Request> requests);
  // Takes a bounded number of the steps that are due.
  void Advance();
  Clock::time_point NextDue() const;

  // Completes the QP's requests: one with `first_error`, the rest as flushed.
  void Flush(QueuePair& qp, uint32_t first_error);
  // Drops the QP's requests with no completions. Some of its sends still arrive, later.
  void Abandon(QueuePair& qp);

 private:
  // Each returns the time until the request's next step.
  Clock::duration Step(Request& request);
  Clock::duration StepInSilence(Request& request);
  Clock::duration Conclude(Request& request, uint32_t outcome);

  uint32_t InjectedError(const Request& request);
  bool Silent(const Request& request) const;
  void Complete(const Request& request, uint32_t outcome);
  std::vector<Request> Extract(const QueuePair& qp);
  void Schedule(Clock::time_point time, Request request);
  Clock::duration Jitter();

  Node& node_;
  Delivery delivery_;
  std::multimap<Clock::time_point, Request> due_;
};

}  // namespace weft::efa_model
