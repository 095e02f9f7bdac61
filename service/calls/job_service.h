// Runs gRPC calls as jobs of the executor. A service's handlers are written as for gRPC's blocking
// interface, but hold no thread while they wait.
//
// May use: dataplane/base.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>

namespace weft::calls {

using google::protobuf::Message;

// The messages of a streaming call. Both calls return false once the other side has no more.
class Stream {
 public:
  virtual bool Read(Message* message) = 0;
  virtual bool Write(const Message& message) = 0;

 protected:
  ~Stream() = default;
};

template <typename Request>
class RequestReader {
 public:
  explicit RequestReader(Stream& stream) : stream_(stream) {}
  bool Read(Request* request) { return stream_.Read(request); }

 private:
  Stream& stream_;
};

template <typename Response>
class ResponseWriter {
 public:
  explicit ResponseWriter(Stream& stream) : stream_(stream) {}
  bool Write(const Response& response) { return stream_.Write(response); }

 private:
  Stream& stream_;
};

class JobService : public grpc::Service {
 public:
  // `request` is unused if the caller streams, and `response` if the service does.
  using Handler = std::function<grpc::Status(grpc::ServerContext* context, const Message* request,
                                             Stream& stream, Message* response)>;
  struct Method {
    int index = 0;
    const google::protobuf::MethodDescriptor* descriptor = nullptr;
    std::string path;
    Handler handler;
  };

  const std::deque<Method>& methods() const { return served_; }
  // Asks gRPC for the method's next call. `request` gets its message, unless the caller streams.
  void RequestCall(const Method& method, grpc::ServerContext* context, grpc::ByteBuffer* request,
                   grpc::internal::ServerAsyncStreamingInterface* stream,
                   grpc::ServerCompletionQueue* queue, void* tag);

 protected:
  // `name` is such as "weft.v1.GatewayService".
  explicit JobService(std::string name) : name_(std::move(name)) {}

  // Each is a member of the derived class, and serves the method that has its type of request. A
  // call starts as a quick job of the node, and should go on as its tenant's before it takes long.
  template <typename... Handlers>
  void Handle(Handlers... handlers) {
    (HandleOne(handlers), ...);
  }

 private:
  template <typename Self, typename Request, typename Response>
  void HandleOne(grpc::Status (Self::*handler)(grpc::ServerContext*, const Request*, Response*)) {
    Add(Request::descriptor(), [this, handler](grpc::ServerContext* context, const Message* request,
                                               Stream& /*stream*/, Message* response) {
      return (static_cast<Self*>(this)->*handler)(context, static_cast<const Request*>(request),
                                                  static_cast<Response*>(response));
    });
  }

  template <typename Self, typename Request, typename Response>
  void HandleOne(grpc::Status (Self::*handler)(grpc::ServerContext*, const Request*,
                                               ResponseWriter<Response>*)) {
    Add(Request::descriptor(), [this, handler](grpc::ServerContext* context, const Message* request,
                                               Stream& stream, Message* /*response*/) {
      ResponseWriter<Response> writer(stream);
      return (static_cast<Self*>(this)->*handler)(context, static_cast<const Request*>(request),
                                                  &writer);
    });
  }

  template <typename Self, typename Request, typename Response>
  void HandleOne(grpc::Status (Self::*handler)(grpc::ServerContext*, RequestReader<Request>*,
                                               Response*)) {
    Add(Request::descriptor(),
        [this, handler](grpc::ServerContext* context, const Message* /*request*/, Stream& stream,
                        Message* response) {
          RequestReader<Request> reader(stream);
          return (static_cast<Self*>(this)->*handler)(context, &reader,
                                                      static_cast<Response*>(response));
        });
  }

  void Add(const google::protobuf::Descriptor* request, Handler handler);

  const std::string name_;
  std::deque<Method> served_;  // gRPC keeps pointers to the paths.
};

}  // namespace weft::calls
