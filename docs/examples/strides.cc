// One endpoint reads two columns of another's matrix, and the owner learns when it is done.
#include <weft/weft.h>

#include <iostream>
#include <numeric>
#include <vector>

int main() try {
  weft::Domain domain = weft::Domain::Attach({.progress = weft::Progress::kThread}).OrThrow();
  weft::Endpoint owner = domain.CreateEndpoint().OrThrow();
  weft::Endpoint reader = domain.CreateEndpoint().OrThrow();
  constexpr uint64_t kRows = 100'000;
  std::vector<int32_t> matrix(kRows * 8);
  std::iota(matrix.begin(), matrix.end(), 0);
  const weft::Registration registration = domain.Register(matrix, {.key = 1}).OrThrow();

  // Columns 2 and 3 of their eight go to columns 0 and 1 of our three.
  std::vector<int32_t> ours(kRows * 3);
  const weft::Stride from{.start = 8, .size = 8, .step = 32, .count = kRows};
  const weft::StridedBuffer into{ours, {.start = 0, .size = 8, .step = 12, .count = kRows}};
  const weft::Peer peer = reader.Resolve(owner.address()).OrThrow();
  reader.Read({peer, registration.key(), from}, into, {.data = 7}).OrThrow();
  reader.Wait().status.OrThrow();

  const weft::Completion notice = owner.Wait();
  std::cout << "read " << notice.data << " took " << notice.size << " bytes, and row 1 begins with "
            << ours[3] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
