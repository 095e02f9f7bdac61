#include "service/calls/completions.h"

#include <pthread.h>

#include <utility>

#include "dataplane/base/waiting.h"

namespace weft::calls {
namespace {

void Read(grpc::CompletionQueue* queue) {
  pthread_setname_np(pthread_self(), "weft-calls");
  void* tag = nullptr;
  bool ok = false;
  // The function is moved out first, since the tag's owner may be gone before it has returned.
  while (queue->Next(&tag, &ok)) std::exchange(*static_cast<OnCompletion*>(tag), nullptr)(ok);
}

}  // namespace

Completions::Completions(std::unique_ptr<grpc::CompletionQueue> queue)
    : queue_(std::move(queue)), thread_(Read, queue_.get()) {}

Completions::~Completions() {
  queue_->Shutdown();
  thread_.join();
}

bool Await(const std::function<void(void* tag)>& start) {
  Latch ended;
  bool succeeded = false;
  OnCompletion tag = [&](bool ok) {
    succeeded = ok;
    ended.Open();
  };
  start(&tag);
  ended.Wait();
  return succeeded;
}

}  // namespace weft::calls
