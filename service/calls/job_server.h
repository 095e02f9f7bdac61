#pragma once

#include <grpcpp/server_builder.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "dataplane/base/waiting.h"
#include "service/calls/completions.h"
#include "service/calls/job_service.h"

namespace weft::calls {

// Takes the calls of a gRPC server's JobServices, and gives each a job.
class JobServer {
 public:
  // Registers `services`, which must be JobServices and outlive this.
  JobServer(grpc::ServerBuilder& builder, const std::vector<grpc::Service*>& services);
  // Waits for the calls in progress. Shut the gRPC server down first, and destroy it later.
  ~JobServer();

  // Call this once the gRPC server has been built.
  void Start();

 private:
  class Call;

  void Listen(JobService& service, const JobService::Method& method);
  void End(Call* call);

  std::vector<JobService*> services_;
  // Start hands this queue to its thread.
  std::unique_ptr<grpc::ServerCompletionQueue> unread_queue_;
  grpc::ServerCompletionQueue* const queue_;
  std::unique_ptr<Completions> completions_;
  std::mutex mutex_;
  Condition none_left_;
  size_t calls_ = 0;  // This also counts the call that each method listens for.
};

}  // namespace weft::calls
