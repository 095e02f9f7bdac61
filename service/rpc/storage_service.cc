#include "service/rpc/storage_service.h"

#include "dataplane/base/check.h"
#include "service/calls/job_service.h"
#include "service/resources/model/errors.h"
#include "service/resources/provisioning/backup.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/rpc/gatekeeper.h"
#include "service/rpc/permissions.h"
#include "weft/v1/storage.pb.h"

namespace weft::rpc {
namespace {

using security::User;
using Context = grpc::ServerContext;

absl::Status CallerHasGone() { return absl::CancelledError("the caller has gone"); }

class StorageService final : public calls::JobService {
 public:
  StorageService(Gatekeeper& gatekeeper, resources::SetAsideRegions& set_aside,
                 resources::Backups& backups)
      : JobService("weft.v1.StorageService"),
        gatekeeper_(gatekeeper),
        set_aside_(set_aside),
        backups_(backups) {
    Handle(&StorageService::ListSetAside, &StorageService::RestoreSetAside,
           &StorageService::PurgeSetAside, &StorageService::Backup,
           &StorageService::RestoreResource);
  }

  grpc::Status ListSetAside(Context* context, const v1::ListSetAsideRequest*,
                            calls::ResponseWriter<v1::ListSetAsideResponse>* stream) {
    return Serve(*context, IntentOnStorage("ListSetAside", "", /*audited=*/false),
                 [&](const User&) {
                   v1::ListSetAsideResponse response;
                   for (v1::SetAside& file : set_aside_.List()) {
                     *response.mutable_set_aside() = std::move(file);
                     if (!stream->Write(response)) return CallerHasGone();
                   }
                   return absl::OkStatus();
                 });
  }

  grpc::Status RestoreSetAside(Context* context, const v1::RestoreSetAsideRequest* request,
                               v1::Region* reply) {
    Intent intent = IntentOnStorage("RestoreSetAside", request->id(), !request->validate_only());
    if (!request->name().empty()) intent.detail = "as " + request->name();
    return Serve(*context, intent, [&](const User&) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(*reply, set_aside_.Restore(*request));
      return absl::OkStatus();
    });
  }

  grpc::Status PurgeSetAside(Context* context, const v1::PurgeSetAsideRequest* request,
                             v1::SetAside* reply) {
    const Intent intent =
        IntentOnStorage("PurgeSetAside", request->id(), !request->validate_only());
    return Serve(*context, intent, [&](const User&) -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(*reply, set_aside_.Purge(*request));
      return absl::OkStatus();
    });
  }

  grpc::Status Backup(Context* context, const v1::BackupRequest*,
                      calls::ResponseWriter<v1::BackupEntry>* stream) {
    // A backup changes nothing, but it is audited because it gives every secret away.
    return Serve(*context, IntentOnStorage("Backup", "", /*audited=*/true), [&](const User& user) {
      return backups_.Write([&](const v1::BackupEntry& entry) {
        WEFT_RETURN_IF_ERROR(gatekeeper_.CheckStill(*context, user));
        return stream->Write(entry) ? absl::OkStatus() : CallerHasGone();
      });
    });
  }

  grpc::Status RestoreResource(Context* context,
                               calls::RequestReader<v1::RestoreResourceRequest>* stream,
                               v1::RestoreResourceResponse* reply) {
    // The first message names the resource. The wait for it counts against the user's calls too.
    v1::RestoreResourceRequest first;
    grpc::Status begun =
        Serve(*context, {security::Right::kView, "RestoreResource"}, [&](const User&) {
          return stream->Read(&first) && first.has_start()
                     ? absl::OkStatus()
                     : resources::BadField("start", "set it in the first message");
        });
    if (!begun.ok()) return begun;
    const v1::RestoreResourceRequest::Start& start = first.start();
    const Intent intent =
        IntentOnStorage("RestoreResource", start.resource().name(), !start.validate_only());
    return Serve(*context, intent, [&](const User& user) -> absl::Status {
      const auto bytes = [&](std::string& piece) {
        v1::RestoreResourceRequest request;
        while (request.data().empty() && stream->Read(&request)) {
          if (request.has_start()) return resources::BadField("start", "set it only once");
        }
        piece = std::move(*request.mutable_data());
        return gatekeeper_.CheckStill(*context, user);
      };
      WEFT_ASSIGN_OR_RETURN(*reply, backups_.Restore(start, bytes));
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Serve(Context& context, const Intent& intent, const Gatekeeper::Work& work) {
    const absl::Status status = gatekeeper_.Run(context, intent, work);
    return {static_cast<grpc::StatusCode>(status.code()), resources::MessageOf(status)};
  }

  Gatekeeper& gatekeeper_;
  resources::SetAsideRegions& set_aside_;
  resources::Backups& backups_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeStorageService(Gatekeeper& gatekeeper,
                                                  resources::SetAsideRegions& set_aside,
                                                  resources::Backups& backups) {
  return std::make_unique<StorageService>(gatekeeper, set_aside, backups);
}

}  // namespace weft::rpc
