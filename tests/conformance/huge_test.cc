// Sizes at which 32-bit lengths and offsets break.
#include <sys/mman.h>

#include <cstring>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

constexpr size_t k2GiB = size_t{1} << 31;
constexpr size_t k4GiB = size_t{1} << 32;

// Makes each page and the last byte differ from what any earlier transfer carried.
void Stamp(std::span<std::byte> bytes, uint8_t round) {
  std::byte* data = bytes.data();
  for (size_t at = 0, size = bytes.size(); at < size; at += 4096) data[at] = std::byte{round};
  bytes.back() = std::byte{round};
}

// A second mapping of a region's pages, which Weft takes for ordinary memory. Gigabytes of fresh
// pages would cost more than the transfers do.
class Alias {
 public:
  explicit Alias(std::span<std::byte> shared) {
    void* start = mremap(shared.data(), 0, shared.size(), MREMAP_MAYMOVE);
    if (start == MAP_FAILED) throw std::runtime_error("mremap failed");
    bytes_ = {static_cast<std::byte*>(start), shared.size()};
  }
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;
  ~Alias() { munmap(bytes_.data(), bytes_.size()); }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

TEST_P(Conformance, HugeMessagesReadsAndWritesEitherSideOf2And4GiB) {
  const Region here = near_domain_.CreateRegion(k4GiB + 2).OrThrow();
  const Window there = Expose(Exposure::kRegion, k4GiB + 2);
  const uint64_t grant = b()->Grant(there.region, {.access = Access::kReadWrite}).OrThrow();
  const Registration registration = far_domain_.Register(there.bytes, {.key = 1}).OrThrow();
  const Target targets[] = {there.At(0), {to_b_, grant, 0}, {to_b_, 1, 0}};
  const Alias ordinary_here(here.bytes());
  const Alias ordinary_there(there.bytes);
  Fill(here.bytes(), 1);
  uint8_t round = 0;
  size_t turn = 0;
  for (const size_t size : {k2GiB - 1, k2GiB, k2GiB + 1, k4GiB - 1, k4GiB, k4GiB + 1}) {
    ++turn;
    for (const Operation operation : {Operation::kSend, Operation::kWrite, Operation::kRead}) {
      SCOPED_TRACE(::testing::Message() << OperationName(operation) << " of " << size);
      const bool reads = operation == Operation::kRead;
      const bool ordinary = operation == Operation::kSend && size == k4GiB + 1;
      const auto near_bytes = ordinary ? ordinary_here.bytes() : here.bytes();
      const auto far_bytes = ordinary ? ordinary_there.bytes() : there.bytes;
      const auto from = (reads ? far_bytes : near_bytes).first(size);
      const auto into = (reads ? near_bytes : far_bytes).first(size + 1);
      Stamp(from, ++round);
      into.back() = std::byte{0xee};
      if (operation == Operation::kSend) {
        ASSERT_OK(b()->Receive(into));
        ASSERT_OK(a()->Send(to_b_, from));
        EXPECT_EQ(Next(b()).size, size);
      } else if (reads) {
        ASSERT_OK(a()->Read(targets[(turn + 1) % 3], into.first(size)));
      } else {
        ASSERT_OK(a()->Write(targets[turn % 3], from));
      }
      const Completion done = Next(a());
      ASSERT_OK(done.status);
      EXPECT_EQ(done.size, size);
      EXPECT_EQ(std::memcmp(from.data(), into.data(), size), 0);
      EXPECT_EQ(into.back(), std::byte{0xee});
    }
  }
  for (const RemoteRange& range : {RemoteRange{k4GiB, 2, grant}, RemoteRange{k4GiB, 2, 1}}) {
    const Bytes two = Pattern(2, ++round);
    ASSERT_OK(Outcome(a()->Write({to_b_, range.key, range.address}, two)));
    EXPECT_TRUE(HasPattern(there.bytes.last(2), round));
  }
}

}  // namespace
}  // namespace weft::testing
