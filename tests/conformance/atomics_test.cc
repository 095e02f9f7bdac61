#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <limits>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

constexpr uint64_t kOne = 1;

// What fi_atomic(3) says that the target becomes.
template <typename T>
T Reference(AtomicOp op, T target, T operand, T compare) {
  // Integers are worked on as 64 unsigned bits, where overflow is defined.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const Wide left = target;    // NOLINT(bugprone-signed-char-misuse)
  const Wide right = operand;  // NOLINT(bugprone-signed-char-misuse)
  if constexpr (std::is_integral_v<T>) {
    if (op == AtomicOp::kBitOr) return left | right;
    if (op == AtomicOp::kBitAnd) return left & right;
    if (op == AtomicOp::kBitXor) return left ^ right;
    if (op == AtomicOp::kMaskedSwap) return target ^ ((target ^ operand) & compare);
  }
  if (op == AtomicOp::kSum) return left + right;
  if (op == AtomicOp::kProduct) return left * right;
  if (op == AtomicOp::kLogicalOr) return target != 0 || operand != 0;
  if (op == AtomicOp::kLogicalAnd) return target != 0 && operand != 0;
  if (op == AtomicOp::kLogicalXor) return (target != 0) != (operand != 0);
  const bool stores = op == AtomicOp::kWrite || (op == AtomicOp::kMin && operand < target) ||
                      (op == AtomicOp::kMax && operand > target) ||
                      (op == AtomicOp::kSwapIfEqual && compare == target) ||
                      (op == AtomicOp::kSwapIfNotEqual && compare != target) ||
                      (op == AtomicOp::kSwapIfLessOrEqual && compare <= target) ||
                      (op == AtomicOp::kSwapIfLess && compare < target) ||
                      (op == AtomicOp::kSwapIfGreaterOrEqual && compare >= target) ||
                      (op == AtomicOp::kSwapIfGreater && compare > target);
  return stores ? operand : target;
}

struct Arrays {
  Bytes before, operands, compares, after;
};

// Every triple of six telling values.
template <typename T>
Arrays MakeArrays(AtomicOp op, uint64_t random) {
  using Limits = std::numeric_limits<T>;
  T values[6] = {0, 1, static_cast<T>(-1), Limits::max()};
  if constexpr (std::is_integral_v<T>) {
    values[4] = static_cast<T>(uint64_t{1} << (8 * sizeof(T) - 1));
    values[5] = static_cast<T>(random);
  } else {
    values[1] = static_cast<T>(random % 1000) / 7;
    values[4] = -values[0];
    values[5] = Limits::quiet_NaN();
  }
  Arrays arrays;
  const auto append = [](Bytes& bytes, T value) {
    bytes.resize(bytes.size() + sizeof value);
    std::memcpy(&bytes[bytes.size() - sizeof value], &value, sizeof value);
  };
  for (size_t i = 0; i < 6 * 6 * 6; ++i) {
    append(arrays.before, values[i % 6]);
    append(arrays.operands, values[i / 6 % 6]);
    append(arrays.compares, values[i / 36]);
    append(arrays.after, Reference(op, values[i % 6], values[i / 6 % 6], values[i / 36]));
  }
  return arrays;
}

// By DataType.
constexpr Arrays (*kMakers[])(AtomicOp, uint64_t) = {
    MakeArrays<int8_t>,  MakeArrays<uint8_t>,  MakeArrays<int16_t>, MakeArrays<uint16_t>,
    MakeArrays<int32_t>, MakeArrays<uint32_t>, MakeArrays<int64_t>, MakeArrays<uint64_t>,
    MakeArrays<float>,   MakeArrays<double>};

TEST_P(Conformance, EveryAtomicOfEveryTypeAgreesWithTheReference) {
  std::mt19937_64 random(Seed());
  std::vector<Window> windows;
  for (const Exposure exposure : kExposures) windows.push_back(Expose(exposure, 4096));
  for (int pair = 0; pair < 19 * 10; ++pair) {
    const auto op = static_cast<AtomicOp>(pair / 10);
    const auto type = static_cast<DataType>(pair % 10);
    const Arrays arrays = kMakers[pair % 10](op, random());
    const size_t size = arrays.before.size();
    const bool on_bits = op == AtomicOp::kBitOr || op == AtomicOp::kBitAnd ||
                         op == AtomicOp::kBitXor || op == AtomicOp::kMaskedSwap;
    for (int variant = 0; variant < 12; ++variant) {
      const Window& window = windows[variant % 4];
      const bool must_fetch = op == AtomicOp::kRead || Compares(op);
      const bool inject = variant >= 8;
      const bool fetches = variant / 4 == 1 || (inject && must_fetch);
      SCOPED_TRACE(::testing::Message() << "op " << pair / 10 << ", type " << pair % 10 << ", form "
                                        << variant / 4 << ", on " << window.exposure);
      const size_t offset = SizeOf(type) * (1 + random() % 9);
      std::memset(window.bytes.data(), 0, window.bytes.size());
      std::memcpy(&window.bytes[offset], arrays.before.data(), size);
      Arrays inputs = arrays;
      Bytes result(size);
      AtomicRequest request{op, type};
      if (op != AtomicOp::kRead) request.operand = inputs.operands;
      if (Compares(op)) request.compare = inputs.compares;
      if (fetches) request.result = result;
      const Status call =
          a()->Atomic(window.At(offset), request, {.inject = inject, .report = Report::kAlways});
      if ((on_bits && type >= DataType::kFloat) || (must_fetch && !fetches)) {
        ASSERT_TRUE(Fails(call, ErrorCode::kInvalidArgument));
        continue;
      }
      ASSERT_OK(call);
      if (inject) Fill(inputs.operands, 1), Fill(inputs.compares, 2);
      b().polling = window.exposure >= Exposure::kVirtualAddresses;
      const Completion done = Next(a());
      ASSERT_OK(done.status);
      ASSERT_EQ(done.operation, fetches ? Operation::kFetchAtomic : Operation::kAtomic);
      ASSERT_EQ(done.size, size);
      ASSERT_EQ(std::memcmp(&window.bytes[offset], arrays.after.data(), size), 0);
      ASSERT_TRUE(!fetches || result == arrays.before);
      ASSERT_TRUE(IsZero(window.bytes.first(offset)) &&
                  IsZero(window.bytes.subspan(offset + size)));
    }
  }
}

TEST_P(Conformance, AnAtomicTakesVectorsAndData) {
  for (const Exposure exposure : kExposures) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, 64);
    for (size_t i = 0; i < 8; ++i) window.word(i) = 10 * i;
    const RemoteRange ranges[] = {window.Range(56, 8), window.Range(8, 16), window.Range(40, 8)};
    const uint64_t operands[] = {1, 2, 3, 4};
    const uint64_t compares[] = {70, 10, 99, 50};
    std::array<uint64_t, 4> results{};
    const ConstBuffer operand[] = {{&operands[0], 24}, {&operands[3], 8}};
    const Buffer result[] = {{&results[2], 16}, {&results[0], 16}};
    ASSERT_OK(Outcome(a()->Atomic(
        window.Over(ranges), {AtomicOp::kSwapIfEqual, DataType::kUint64, operand, compares, result},
        window.Noticed({.data = 5}))));
    EXPECT_EQ(results, (std::array<uint64_t, 4>{20, 50, 70, 10}));
    const uint64_t expected[] = {0, 2, 20, 30, 40, 4, 60, 1};
    EXPECT_EQ(std::memcmp(window.bytes.data(), expected, 64), 0);
    const Completion fetched = Next(b());
    EXPECT_EQ(fetched.operation, Operation::kRemoteFetchAtomic);
    EXPECT_EQ(fetched.data, 5);

    ASSERT_OK(a()->Atomic(window.At(0), {.operand = {&kOne, 8}},
                          window.Noticed({.data = 6, .inject = true})));
    const Completion added = Next(b());
    EXPECT_EQ(window.word(0), 1);
    EXPECT_EQ(added.operation, Operation::kRemoteAtomic);
    EXPECT_EQ(added.data, 6);
    EXPECT_EQ(added.size, 8);
  }
}

TEST_P(Conformance, BadAtomicsChangeNothing) {
  const Bytes input = Pattern(kMaxAtomicBytes + 8, 1);
  const ConstBuffer word(input.data(), 8);
  Bytes output(16);
  for (const Exposure exposure : kExposures) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, 4096);
    const std::vector<RemoteRange> too_many(kMaxAtomicRanges + 1, window.Range(0, 8));
    const RemoteRange split[] = {window.Range(0, 4), window.Range(8, 4)};
    const Target start = window.At(0);
    for (const Status& call :
         {a()->Atomic(start, {.operand = input}),
          a()->Atomic(start, {.operand = {input.data(), 7}}),
          a()->Atomic(start, {.op = AtomicOp{19}, .operand = word}),
          a()->Atomic(start, {.type = DataType{10}, .operand = word}),
          a()->Atomic(start, {.operand = word, .result = output}),
          a()->Atomic(
              start, {.op = AtomicOp::kSwapIfEqual, .operand = word, .result = {output.data(), 8}}),
          a()->Atomic(window.Over(too_many), {.operand = {input.data(), 8 * too_many.size()}})}) {
      EXPECT_TRUE(Fails(call, ErrorCode::kInvalidArgument));
    }
    for (const Target& misaligned : {window.At(4), window.Over(split)}) {
      EXPECT_TRUE(
          Fails(Outcome(a()->Atomic(misaligned, {.operand = word})), ErrorCode::kInvalidArgument));
    }
    EXPECT_TRUE(IsZero(window.bytes));
    EXPECT_OK(Outcome(a()->Atomic(start, {.operand = {input.data(), kMaxAtomicBytes}})));
    EXPECT_TRUE(HasPattern(window.bytes.first(kMaxAtomicBytes), 1));
  }
  EXPECT_EQ(Errors(a(), ErrorCode::kInvalidArgument), 4 * 9);
}

TEST_P(Conformance, LocalAndRemoteInitiatorsHitOneWordTogether) {
  constexpr size_t kEach = 3000;
  const Window window = Expose(Exposure::kRegion, 8);
  const uint64_t grant = b()->Grant(window.region, {.access = Access::kReadWrite}).OrThrow();
  const Registration registration = far_domain_.Register(window.bytes, {.key = 1}).OrThrow();
  const Target targets[] = {window.At(0), {to_b_, grant, 0}, {to_b_, 1, 0}};
  std::vector<uint64_t> seen(3 * kEach);
  uint64_t local_count = 0;
  {
    // The owner adds through its mapping, with Weft and without, for as long as `a` does.
    const std::jthread local([&](const std::stop_token& stop) {
      Endpoint endpoint = far_domain_.CreateEndpoint().OrThrow();
      for (; !stop.stop_requested(); local_count += 2) {
        endpoint.Atomic({window.region, 0}, {.operand = {&kOne, 8}}).OrThrow();
        endpoint.Wait().status.OrThrow();
        std::atomic_ref(window.word(0)).fetch_add(1);
        if (local_count % 512 == 0) std::this_thread::yield();
      }
    });
    PollUntil([&] { return std::atomic_ref(window.word(0)).load() != 0; });
    for (size_t i = 0; i < seen.size(); ++i) {
      ASSERT_OK(a()->Atomic(targets[i % 3], {.operand = {&kOne, 8}, .result = {&seen[i], 8}}));
      if (i >= 500) Next(a()).status.OrThrow();
    }
    for (size_t i = 0; i < 500; ++i) ASSERT_OK(Next(a()).status);
  }
  EXPECT_EQ(window.word(0), seen.size() + local_count);
  std::ranges::sort(seen);
  EXPECT_TRUE(std::ranges::adjacent_find(seen) == seen.end());
}

class OnALossyLink : public Conformance {};
INSTANTIATE_TEST_SUITE_P(, OnALossyLink, ::testing::Values(Path::kEfaModel),
                         ::testing::PrintToStringParamName());

TEST_P(OnALossyLink, AtomicsAreAppliedOnceAndInOrder) {
  constexpr size_t kCount = 400;
  Rebuild({"WEFT_EFA_MODEL_ERROR_PPM=20000"});
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, 8);
    std::vector<uint64_t> before(kCount);
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_OK(a()->Atomic(window.At(0), {.operand = {&kOne, 8}, .result = {&before[i], 8}}));
      if (i % 4 != 3) continue;
      for (int j = 0; j < 4; ++j) ASSERT_OK(Next(a()).status);
    }
    for (size_t i = 0; i < kCount; ++i) ASSERT_EQ(before[i], i) << exposure;
    EXPECT_EQ(window.word(0), kCount);
  }
  EXPECT_GT(
      near().Metric("weft_rail_errors_total", {}) + far().Metric("weft_rail_errors_total", {}), 0);
}

// A restart makes the library send again all that is unanswered.
TEST_P(Conformance, AtomicsThatAreSentAgainAreAppliedOnce) {
  constexpr size_t kCount = 300;
  for (const int signal : {SIGTERM, SIGKILL}) {
    for (TestGateway& gateway : gateways()) {
      const Window windows[] = {Expose(Exposure::kRegion, 8 * kCount),
                                Expose(Exposure::kGrant, 8 * kCount),
                                Expose(Exposure::kOffsets, 8 * kCount)};
      for (size_t i = 0; i < 3 * kCount; ++i) {
        ASSERT_OK(
            a()->Atomic(windows[i % 3].At(i / 3 * 8), {.operand = {&kOne, 8}}, {.context = i}));
      }
      // Some have been applied, and `a` has not seen their answers.
      PollUntil([&] { return std::atomic_ref(windows[1].word(20)).load() != 0; });
      gateway.Stop(signal);
      gateway.Start();

      std::vector<Status> outcomes(3 * kCount);
      for (size_t i = 0; i < outcomes.size(); ++i) {
        const Completion done = Next(a());
        outcomes[done.context] = done.status;
      }
      Settle();
      for (size_t i = 0; i < outcomes.size(); ++i) {
        SCOPED_TRACE(::testing::Message() << "signal " << signal << ", atomic " << i);
        const uint64_t applied = windows[i % 3].word(i / 3);
        // Only a killed gateway forgets, and only what it executed itself.
        if (signal == SIGKILL && &gateway == &far() && i % 3 != 2 && !outcomes[i].ok()) {
          ASSERT_TRUE(Fails(outcomes[i], ErrorCode::kOutcomeUnknown));
          ASSERT_LE(applied, 1);
        } else {
          ASSERT_OK(outcomes[i]);
          ASSERT_EQ(applied, 1);
        }
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
