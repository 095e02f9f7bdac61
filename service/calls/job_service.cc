#include "service/calls/job_service.h"

#include <grpcpp/impl/rpc_service_method.h>

#include <utility>

#include "dataplane/base/check.h"

namespace weft::calls {
namespace {

using google::protobuf::MethodDescriptor;
using grpc::internal::RpcMethod;

const MethodDescriptor* FindMethod(const std::string& service_name,
                                   const google::protobuf::Descriptor* request) {
  const auto* service = request->file()->pool()->FindServiceByName(service_name);
  WEFT_CHECK(service != nullptr);
  const MethodDescriptor* found = nullptr;
  for (int i = 0; i < service->method_count(); ++i) {
    if (service->method(i)->input_type() != request) continue;
    WEFT_CHECK(found == nullptr);
    found = service->method(i);
  }
  WEFT_CHECK(found != nullptr);
  return found;
}

RpcMethod::RpcType TypeOf(const MethodDescriptor& method) {
  if (method.client_streaming()) return RpcMethod::CLIENT_STREAMING;
  return method.server_streaming() ? RpcMethod::SERVER_STREAMING : RpcMethod::NORMAL_RPC;
}

}  // namespace

void JobService::Add(const google::protobuf::Descriptor* request, Handler handler) {
  const MethodDescriptor* descriptor = FindMethod(name_, request);
  const Method& method = served_.emplace_back(Method{.index = static_cast<int>(served_.size()),
                                                     .descriptor = descriptor,
                                                     .path = "/" + name_ + "/" + descriptor->name(),
                                                     .handler = std::move(handler)});
  AddMethod(
      new grpc::internal::RpcServiceMethod(method.path.c_str(), TypeOf(*descriptor), nullptr));
  MarkMethodAsync(method.index);
}

void JobService::RequestCall(const Method& method, grpc::ServerContext* context,
                             grpc::ByteBuffer* request,
                             grpc::internal::ServerAsyncStreamingInterface* stream,
                             grpc::ServerCompletionQueue* queue, void* tag) {
  if (method.descriptor->client_streaming()) {
    RequestAsyncClientStreaming(method.index, context, stream, queue, queue, tag);
  } else {
    RequestAsyncUnary(method.index, context, request, stream, queue, queue, tag);
  }
}

}  // namespace weft::calls
