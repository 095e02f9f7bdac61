// libFuzzer's entry points. With WEFT_FUZZ_CORPUS set, the target first writes its seeds there.
#include "tests/fuzz/target.h"

#include <cstdlib>
#include <fstream>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("WEFT_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int count = 0;
  for (const std::string& seed : weft::fuzz::Seeds()) {
    std::ofstream file(weft::Concat(corpus, "/seed-", ++count), std::ios::binary);
    WEFT_CHECK(file << seed << std::flush);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::fuzz::Run(std::as_bytes(std::span(data, size)));
  return 0;
}
