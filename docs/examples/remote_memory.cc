// One endpoint fills two pages of another's region through a grant, and counts the delivery.
#include <weft/weft.h>

#include <iostream>
#include <vector>

int main() try {
  weft::Domain domain = weft::Domain::Attach().OrThrow();
  weft::Endpoint owner = domain.CreateEndpoint().OrThrow();
  weft::Endpoint writer = domain.CreateEndpoint().OrThrow();
  const weft::Region cache = domain.CreateRegion(1 << 20).OrThrow();
  const weft::GrantOptions terms{.access = weft::Access::kWrite,
                                 .lifetime = std::chrono::minutes(1)};
  const uint64_t key = owner.Grant(cache, terms).OrThrow();

  // Between programs, the address and the key travel in a message.
  const weft::Peer peer = writer.Resolve(owner.address()).OrThrow();
  const uint64_t one = 1;
  writer.Atomic({peer, key, 0}, {.operand = {&one, sizeof one}}).OrThrow();
  writer.Wait().status.OrThrow();
  const std::vector<char> pages(8192, 'x');
  const weft::RemoteRange places[] = {{65536, 4096, key}, {4096, 4096, key}};
  writer.Write({peer, places}, pages, {.data = 42}).OrThrow();
  writer.Wait().status.OrThrow();

  weft::Completion notice;
  while (owner.Poll({&notice, 1}) == 0) writer.Poll({});
  owner.Revoke(key).OrThrow();
  std::cout << "delivery " << notice.data << " brought " << notice.size << " bytes\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
