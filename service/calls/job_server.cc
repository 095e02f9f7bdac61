#include "service/calls/job_server.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include <utility>

#include "dataplane/base/executor.h"

namespace weft::calls {
namespace {

std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor* type) {
  auto* const factory = google::protobuf::MessageFactory::generated_factory();
  return std::unique_ptr<Message>(factory->GetPrototype(type)->New());
}

grpc::Status Parse(grpc::ByteBuffer& bytes, Message* message) {
  return grpc::SerializationTraits<Message>::Deserialize(&bytes, message);
}

}  // namespace

// Messages arrive as bytes, so that the job parses them and not the queue's thread.
class JobServer::Call final : public Stream {
 public:
  Call(JobService& service, const JobService::Method& method, grpc::ServerCompletionQueue* queue)
      : service_(service), method_(method), queue_(queue) {
    // This is also what keeps the context's IsCancelled up to date.
    context_.AsyncNotifyWhenDone(&on_closed_);
  }

  void Request(OnCompletion on_arrival) {
    on_arrival_ = std::move(on_arrival);
    service_.RequestCall(method_, &context_, &request_, &stream_, queue_, &on_arrival_);
  }

  void Serve() {
    const auto& descriptor = *method_.descriptor;
    const std::unique_ptr<Message> request = NewMessage(descriptor.input_type());
    const std::unique_ptr<Message> response = NewMessage(descriptor.output_type());
    grpc::Status status;
    if (!descriptor.client_streaming()) status = Parse(request_, request.get());
    if (status.ok()) status = method_.handler(&context_, request.get(), *this, response.get());
    Await([&](void* tag) {
      if (!status.ok() || descriptor.server_streaming()) return stream_.Finish(status, tag);
      stream_.WriteAndFinish(*response, {}, status, tag);
    });
    closed_.Wait();
  }

  bool Read(Message* message) override {
    grpc::ByteBuffer bytes;
    return Await([&](void* tag) { stream_.Read(&bytes, tag); }) && Parse(bytes, message).ok();
  }

  bool Write(const Message& message) override {
    return Await([&](void* tag) { stream_.Write(message, tag); });
  }

 private:
  JobService& service_;
  const JobService::Method& method_;
  grpc::ServerCompletionQueue* const queue_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<Message, grpc::ByteBuffer> stream_{&context_};
  grpc::ByteBuffer request_;
  Latch closed_;
  OnCompletion on_arrival_;
  OnCompletion on_closed_ = [this](bool /*ok*/) { closed_.Open(); };
};

JobServer::JobServer(grpc::ServerBuilder& builder, const std::vector<grpc::Service*>& services)
    : unread_queue_(builder.AddCompletionQueue()), queue_(unread_queue_.get()) {
  for (grpc::Service* service : services) {
    builder.RegisterService(service);
    services_.push_back(&dynamic_cast<JobService&>(*service));
  }
}

JobServer::~JobServer() {
  std::unique_lock lock(mutex_);
  none_left_.Wait(lock, [this] { return calls_ == 0; });
}

void JobServer::Start() {
  completions_ = std::make_unique<Completions>(std::move(unread_queue_));
  for (JobService* service : services_) {
    for (const JobService::Method& method : service->methods()) Listen(*service, method);
  }
}

void JobServer::Listen(JobService& service, const JobService::Method& method) {
  {
    const std::lock_guard lock(mutex_);
    ++calls_;
  }
  auto* const call = new Call(service, method, queue_);
  call->Request([this, &service, &method, call](bool arrived) {
    if (!arrived) return End(call);  // The server has shut down.
    PostJob(kNodeTenant, JobKind::kQuick, [this, &service, &method, call] {
      // The next call is asked for only now, so that calls for which there is no thread yet wait in
      // gRPC, which pushes back.
      Listen(service, method);
      call->Serve();
      End(call);
    });
  });
}

void JobServer::End(Call* call) {
  delete call;
  const std::lock_guard lock(mutex_);
  if (--calls_ == 0) none_left_.NotifyAll();
}

}  // namespace weft::calls
