#include "dataplane/library/core/operations.h"

#include "dataplane/base/text.h"

namespace weft {
namespace {

Status QueueFull(std::string_view queue, std::string_view endpoint, uint32_t size) {
  return {ErrorCode::kTryAgain, Concat("the ", queue, " queue of ", endpoint, " is full (", size,
                                       " operations); poll for completions")};
}

}  // namespace

Operations::Operations(const EndpointSettings& settings)
    : send_places_(settings.send_queue_size),
      send_queue_full_(QueueFull("send", settings.name, settings.send_queue_size)),
      receive_queue_full_(QueueFull("receive", settings.name, settings.receive_queue_size)),
      completion_queue_full_(ErrorCode::kTryAgain, Concat("the completion queue of ", settings.name,
                                                          " is full; poll for completions")) {}

const Status& Operations::WhyFull(const Bindings& bindings, Operation operation,
                                  bool report) const {
  const Binding& binding = bindings.Of(operation);
  const bool shared = binding.queue != &bindings.own_queue();
  if ((shared || !report) && binding.Refuses(report)) return completion_queue_full_;
  return operation == Operation::kReceive ? receive_queue_full_ : send_queue_full_;
}

}  // namespace weft
