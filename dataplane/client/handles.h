// What stands behind the public Endpoint and Region.
#pragma once

#include <memory>
#include <utility>

#include "dataplane/client/attachment.h"
#include "dataplane/endpoint/engine.h"

namespace weft::internal {

class EndpointState {
 public:
  static Result<std::unique_ptr<EndpointState>> Open(std::shared_ptr<Attachment> attachment,
                                                     const attach::OpenEndpoint& request);

  EndpointState(std::shared_ptr<Attachment> attachment, std::shared_ptr<EndpointFiles> files,
                EngineConfig config)
      : attachment_(std::move(attachment)), files_(std::move(files)), engine_(std::move(config)) {}

  bool inherited() const { return process_.inherited(); }
  Attachment& attachment() const { return *attachment_; }
  Engine& engine() { return engine_; }

 private:
  const ProcessStamp process_;
  const std::shared_ptr<Attachment> attachment_;
  const std::shared_ptr<EndpointFiles> files_;
  Engine engine_;
};

class RegionState {
 public:
  static Result<std::shared_ptr<RegionState>> Create(const std::shared_ptr<Attachment>& attachment,
                                                     size_t size, const RegionOptions& options);
  static Result<std::shared_ptr<RegionState>> Open(const std::shared_ptr<Attachment>& attachment,
                                                   std::string_view name);

  explicit RegionState(std::shared_ptr<const RegionHandle> handle) : handle_(std::move(handle)) {}
  ~RegionState();

  bool inherited() const { return process_.inherited(); }
  // Operations hold it too. The last to let go closes the region.
  const std::shared_ptr<const RegionHandle>& handle() const { return handle_; }

 private:
  const ProcessStamp process_;
  const std::shared_ptr<const RegionHandle> handle_;
};

template <typename Pointer>
bool IsOpen(const Pointer& state) {
  return state != nullptr && !state->inherited();
}

// What the accessors of a closed handle return.
inline const std::string& NoName() {
  static const std::string* const kEmpty = new std::string;
  return *kEmpty;
}

}  // namespace weft::internal
