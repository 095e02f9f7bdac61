// detach: puts the programs of a domain or a fabric out.
#include <array>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/weftctl/commands.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {

absl::Status Detach(GatewayClient& gateway, const Options& options) {
  const std::array kinds = {&FabricKind(), &DomainKind()};
  WEFT_ASSIGN_OR_RETURN(const ResourceKind* kind, FindKind(options.kind, kinds));
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseName(*kind, options.name));
  v1::DetachProgramsRequest request;
  request.set_name(name.Full());
  v1::DetachProgramsResponse reply;
  WEFT_RETURN_IF_ERROR(gateway.Call("DetachPrograms", request, reply));

  const uint32_t count = reply.detached_programs();
  if (options.format == Format::kName) return options.output->Text(name.Short() + "\n");
  if (!options.wants_data()) {
    return options.output->Text(absl::StrCat(count, count == 1 ? " program" : " programs",
                                             " detached from ", name.Described(), "\n"));
  }
  return options.output->Document(
      MapOf({StringEntry("kind", kind->type), StringEntry("name", name.Full()),
             LiteralEntry("detached_programs", absl::StrCat(count))}));
}

}  // namespace weft::ctl
