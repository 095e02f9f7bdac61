// gRPC's asynchronous interface, for jobs of the executor. Its blocking interface would take a
// thread for each call.
#pragma once

#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <thread>

namespace weft::calls {

// Each tag on the queue points to one of these. It runs on the queue's thread, so it must not wait.
using OnCompletion = std::function<void(bool ok)>;

// A completion queue and the one thread that reads it.
class Completions {
 public:
  explicit Completions(
      std::unique_ptr<grpc::CompletionQueue> queue = std::make_unique<grpc::CompletionQueue>());
  // No operation may be under way, or start later.
  ~Completions();

  grpc::CompletionQueue* queue() const { return queue_.get(); }

 private:
  const std::unique_ptr<grpc::CompletionQueue> queue_;
  std::thread thread_;
};

// Has `start` begin an operation with the given tag, and returns how that ended.
bool Await(const std::function<void(void* tag)>& start);

}  // namespace weft::calls
