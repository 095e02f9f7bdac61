// Reads an input as `weftctl apply` reads a manifest, and prints it as weftctl prints resources.
#include "dataplane/base/check.h"
#include "service/manifest/manifest.h"
#include "service/text/emit.h"
#include "service/text/quote.h"
#include "tests/fuzz/target.h"

namespace weft::fuzz {
namespace {

constexpr char kFile[] = "manifest.yaml";

void CheckNamesThePlace(const absl::Status& error) {
  const std::string message(error.message());
  WEFT_CHECK(message.starts_with(kFile) && text::IsUtf8(message));
}

}  // namespace

std::vector<std::string> Seeds() {
  return {
      ("kind: Fabric\nname: f\nlabels: {team: vision}\nsecret: s3cret\ntransport_policy: shm,udp\n"
       "peer_timeout: 30s\nmax_unexpected: 64MiB\n"),
      "- &first {kind: Domain, name: f/d, quota: {max_endpoints: 8}}\n- <<: *first\n  name: f/e\n",
      ("kind: Endpoint\nname: f/d/e\ncapabilities: [tagged, rma]\nsend_queue_size: 64\n---\n"
       "kind: Region\nname: fabrics/f/domains/d/regions/r\nsize: 1.5GiB\nretain: true\n"
       "fabric_access: read\n"),
      R"([{"kind": "Region", "name": "f/d/r", "sizeBytes": "4096", "labels": {"a": "\u00e9"}}])",
      "kind: Fabric\nname: f\nlabels: {t" + std::string(195, '\x05') + ": v}\n",
  };
}

void Run(ConstBytes input) {
  const auto documents = text::ParseYaml(AsText(input), kFile);
  if (!documents.ok()) return CheckNamesThePlace(documents.status());
  const auto declarations = ctl::ReadManifest(*documents, kFile);
  if (!declarations.ok()) return CheckNamesThePlace(declarations.status());
  for (const ctl::Declaration& declaration : *declarations) {
    const ctl::Tree tree = ctl::ToTree(*declaration.resource, ctl::Style::kExact);
    for (const auto emit : {text::EmitYaml, text::EmitIndentedJson}) {
      WEFT_CHECK(text::ParseYaml(emit(tree), kFile).ok());
    }
  }
}

}  // namespace weft::fuzz
