// Registrations and grants: what a key opens, and for how long.
#include <set>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

// One size for each way in which an access travels.
constexpr size_t kSizes[] = {8, 2 * kKiB, 300 * kKiB};

TEST_P(OnOneNode, KeysAndAddressesFollowTheRegistrationsMode) {
  Bytes memory(64);
  const Registration automatic = far_domain_.Register(memory).OrThrow();
  EXPECT_GT(automatic.key(), kMaxChosenKey);
  EXPECT_EQ(automatic.base(), reinterpret_cast<uintptr_t>(memory.data()));
  for (const uint64_t key : {uint64_t{0}, uint64_t{7}, kMaxChosenKey}) {
    Registration chosen = far_domain_.Register(memory, {.key = key}).OrThrow();
    EXPECT_EQ(chosen.key(), key);
    EXPECT_EQ(chosen.base(), 0);
    EXPECT_OK(Outcome(a()->Write({to_b_, key, 63}, {&key, 1})));
    EXPECT_TRUE(Fails(far_domain_.Register(memory, {.key = key}).status(),
                      ErrorCode::kAlreadyExists, "key"));
    // Another attachment to the same domain has keys of its own.
    EXPECT_OK(near_domain_.Register(memory, {.key = key}).status());
    EXPECT_OK(chosen.Close());
    EXPECT_OK(far_domain_.Register(memory, {.key = key}).status());
  }
  for (const Status& refused : {far_domain_.Register(memory, {.key = kMaxChosenKey + 1}).status(),
                                far_domain_.Register({nullptr, 1}).status(),
                                far_domain_.Register(memory, {.base = UINT64_MAX - 5}).status()}) {
    EXPECT_TRUE(Fails(refused, ErrorCode::kInvalidArgument));
  }

  const Registration based = far_domain_.Register(memory, {.key = 1, .base = 1000}).OrThrow();
  const Bytes source = Pattern(64, 1);
  EXPECT_TRUE(Fails(Outcome(a()->Write({to_b_, 1, 999}, source)), ErrorCode::kOutOfRange));
  EXPECT_OK(Outcome(a()->Write({to_b_, 1, 1000}, source)));
  EXPECT_TRUE(HasPattern(memory, 1));
}

TEST_P(Conformance, ARegistrationIsReachedThroughEveryEndpointOfItsAttachmentOnly) {
  Window window = Expose(Exposure::kOffsets, 8);
  CompletionCounter written = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(window.registration.Bind(written));
  Domain other = AttachFar().OrThrow();
  const Peer sibling = Resolve(a(), Join(far_domain_));
  const Peer stranger = Resolve(a(), Join(other));
  uint64_t value = 3;
  const Buffer word(&value, 8);
  EXPECT_OK(Outcome(a()->Write({sibling, window.key, 0}, word)));
  EXPECT_OK(Outcome(a()->Atomic(window.At(0), {.operand = word})));
  EXPECT_TRUE(Fails(Outcome(a()->Write({stranger, window.key, 0}, word)), ErrorCode::kInvalidKey));
  EXPECT_OK(Outcome(a()->Read(window.At(0), word)));
  EXPECT_EQ(value, 6);
  EXPECT_EQ(written.Read(), 2);
  EXPECT_TRUE(Fails(written.Close(), ErrorCode::kBusy));
}

// Tries every operation on targets that must refuse it.
class Faults : public Conformance {
 protected:
  void ExpectFault(const Status& call, ErrorCode code, bool at_the_call) {
    ASSERT_EQ(call.ok(), !at_the_call) << call.ToString();
    const Status outcome = Outcome(call);
    EXPECT_TRUE(Fails(outcome, code, at_the_call ? "" : Far("b")));
    ++faults_[static_cast<size_t>(code)];
  }

  void ExpectNoAccess(const Target& target, size_t size, ErrorCode code, bool at_the_call = false) {
    const Bytes source = Pattern(size, 99);
    Bytes into(size);
    ExpectFault(a()->Write(target, source), code, at_the_call);
    ExpectFault(a()->Read(target, into), code, at_the_call);
    if (size <= kMaxAtomicBytes) {
      AtomicRequest request{.type = DataType::kUint8, .operand = source};
      ExpectFault(a()->Atomic(target, request), code, at_the_call);
      request.result = into;
      ExpectFault(a()->Atomic(target, request), code, at_the_call);
    }
    EXPECT_TRUE(IsZero(into));
  }

  void TearDown() override {
    for (const ErrorCode code :
         {ErrorCode::kInvalidKey, ErrorCode::kOutOfRange, ErrorCode::kPermissionDenied}) {
      if (!HasFailure()) {
        EXPECT_EQ(Errors(a(), code), faults_[static_cast<size_t>(code)]) << ErrorCodeName(code);
      }
    }
    Conformance::TearDown();
  }

  size_t faults_[kErrorCodeCount] = {};
};
INSTANTIATE_TEST_SUITE_P(, Faults, ::testing::ValuesIn(kPaths),
                         ::testing::PrintToStringParamName());

TEST_P(Faults, WrongKeysAndRangesChangeNothing) {
  constexpr size_t kSize = 512 * kKiB;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, kSize);
    const bool keyed = exposure != Exposure::kRegion;
    Fill(window.bytes, 1);
    for (const size_t size : kSizes) {
      SCOPED_TRACE(::testing::Message() << size << " bytes of " << exposure);
      for (const uint64_t offset :
           {kSize - size + 1, kSize, UINT64_MAX, UINT64_MAX - window.base - 3}) {
        ExpectNoAccess(window.At(offset), size, ErrorCode::kOutOfRange, !keyed);
      }
      RemoteRange ranges[] = {window.Range(0, size - 1), window.Range(kSize, 1)};
      ExpectNoAccess(window.Over(ranges), size, ErrorCode::kOutOfRange, !keyed);
      if (!keyed) continue;
      ranges[1] = {window.base, 1, window.key ^ 0x100000};
      ExpectNoAccess(window.Over(ranges), size, ErrorCode::kInvalidKey);
      ExpectNoAccess({to_b_, ranges[1].key, window.base}, size, ErrorCode::kInvalidKey);
    }

    // The bad range comes long after the first record's worth.
    std::vector<RemoteRange> ranges;
    for (size_t i = 0; i < 1000; ++i) ranges.push_back(window.Range(i * 16, 8));
    ranges.push_back(window.Range(kSize - 7, 8));
    const Bytes source(8 * ranges.size());
    ExpectFault(a()->Write(window.Over(ranges), source, window.Noticed({.data = 1})),
                ErrorCode::kOutOfRange, !keyed);

    Bytes into(kSize);
    EXPECT_OK(Outcome(a()->Read(window.At(0), into)));
    EXPECT_TRUE(HasPattern(into, 1) && window.MarginsAreIntact()) << exposure;
    EXPECT_TRUE(b().done.empty());
  }
}

TEST_P(Faults, RightsAreEnforcedForEachOperation) {
  for (const Exposure exposure : kExposures) {
    for (const Access access : {Access::kRead, Access::kWrite}) {
      const bool region = exposure == Exposure::kRegion;
      if (region && access == Access::kWrite) continue;
      SCOPED_TRACE(::testing::Message() << exposure << ", access " << static_cast<int>(access));
      const Window window = Expose(exposure, kMiB, access);
      const auto expect = [&](Access needed, const Status& call) {
        if (!Includes(access, needed))
          return ExpectFault(call, ErrorCode::kPermissionDenied, region);
        EXPECT_OK(Outcome(call));
      };
      Fill(window.bytes, 1);
      // A write that is allowed changes nothing, and one that is not would.
      const Bytes source = Pattern(kMiB, access == Access::kWrite ? 1 : 2);
      Bytes into(kMiB);
      const ConstBuffer operand(source.data(), 8);
      const Buffer result(into.data(), 8);
      for (const size_t size : kSizes) {
        expect(Access::kWrite, a()->Write(window.At(0), {source.data(), size}));
        expect(Access::kRead, a()->Read(window.At(0), {into.data(), size}));
      }
      expect(Access::kWrite,
             a()->Atomic(window.At(0), {.op = AtomicOp::kWrite, .operand = operand}));
      expect(Access::kRead, a()->Atomic(window.At(0), {.op = AtomicOp::kRead, .result = result}));
      expect(Access::kReadWrite, a()->Atomic(window.At(0), {.operand = operand, .result = result}));
      EXPECT_TRUE(HasPattern(window.bytes, 1));
      EXPECT_EQ(IsZero(into), access == Access::kWrite);
    }
  }
}

TEST_P(Faults, AStaleKeyNeverReachesNewerMemory) {
  const Region region = far_domain_.CreateRegion(kMiB).OrThrow();
  Fill(region.bytes(), 1);
  Registration registration = far_domain_.Register(region.bytes(), {.base = 0}).OrThrow();
  uint64_t grant = b()->Grant(region, {.access = Access::kReadWrite}).OrThrow();
  const uint64_t stale[] = {registration.key(), grant};
  std::set<uint64_t> keys = {stale[0], stale[1]};
  for (int i = 0; i < 20000; ++i) {
    registration.Close().OrThrow();
    b()->Revoke(grant).OrThrow();
    registration = far_domain_.Register(region.bytes(), {.base = 0}).OrThrow();
    grant = b()->Grant(region, {.access = Access::kReadWrite}).OrThrow();
    ASSERT_TRUE(keys.insert(registration.key()).second && keys.insert(grant).second);
  }
  for (const uint64_t key : stale) {
    for (const size_t size : kSizes) ExpectNoAccess({to_b_, key, 0}, size, ErrorCode::kInvalidKey);
  }
  for (const uint64_t key : {registration.key(), grant}) {
    Bytes into(kMiB);
    EXPECT_OK(Outcome(a()->Read({to_b_, key, 0}, into)));
    EXPECT_TRUE(HasPattern(into, 1));
  }
}

TEST_P(Faults, ARevokedOrExpiredGrantNeverShowsTheNewBytes) {
  constexpr std::chrono::milliseconds kLifetime(20);
  const Window window = Expose(Exposure::kRegion, kMiB);
  const auto grant = [&](Timeout lifetime) {
    return b()
        ->Grant(window.region, {.access = Access::kReadWrite, .lifetime = lifetime})
        .OrThrow();
  };
  const uint64_t revoked = grant(kForever);
  const uint64_t lasting = grant(std::chrono::hours(1));
  const uint64_t expired = grant(kLifetime);
  const auto expiry = std::chrono::steady_clock::now() + kLifetime;
  Bytes into(kMiB);
  ASSERT_OK(Outcome(a()->Read({to_b_, revoked, 0}, into)));
  ASSERT_OK(b()->Revoke(revoked));
  // The owner need not poll for a grant to expire.
  b().polling = false;
  PollUntil([&] { return std::chrono::steady_clock::now() > expiry; });

  Fill(window.bytes, 2);
  for (const uint64_t key : {revoked, expired}) {
    for (const size_t size : kSizes) ExpectNoAccess({to_b_, key, 0}, size, ErrorCode::kInvalidKey);
  }
  for (const Target& target : {window.At(0), Target(to_b_, lasting, 0)}) {
    Fill(into, 0);
    ASSERT_OK(Outcome(a()->Read(target, into)));
    EXPECT_TRUE(HasPattern(into, 2));
  }
}

TEST_P(Faults, KeysOfAnotherFabricOrEndpointOpenNothing) {
  far().Control({"create", "fabric", "other"});
  far().Control({"create", "domain", "other/d"});
  Domain domain = Domain::Attach({far().socket(), "other/d"}).OrThrow();
  const Region foreign = domain.CreateRegion(kMiB).OrThrow();
  const Registration registration = domain.Register(foreign.bytes(), {.base = 0}).OrThrow();
  const Region own = far_domain_.CreateRegion(kMiB).OrThrow();
  const GrantOptions all{.access = Access::kReadWrite};
  ASSERT_OK(b()->Grant(own, all).status());
  EXPECT_FALSE(b()->Grant(foreign, all).ok());
  for (const uint64_t key : {registration.key(), Join(domain)->Grant(foreign, all).OrThrow(),
                             Join(far_domain_)->Grant(own, all).OrThrow()}) {
    for (const size_t size : kSizes) ExpectNoAccess({to_b_, key, 0}, size, ErrorCode::kInvalidKey);
  }
  EXPECT_TRUE(IsZero(foreign.bytes()) && IsZero(own.bytes()));
}

TEST_P(OnOneNode, AGrantGivesNoMoreThanItsMakerHas) {
  const Window window = Expose(Exposure::kRegion, 4096, Access::kRead);
  EXPECT_TRUE(Fails(b()->Grant(window.region, {.offset = 4097}).status(), ErrorCode::kOutOfRange));
  EXPECT_TRUE(Fails(b()->Grant(window.region, {1, UINT64_MAX}).status(), ErrorCode::kOutOfRange));
  EXPECT_TRUE(Fails(a()->Grant(window.opened, {.access = Access::kReadWrite}).status(),
                    ErrorCode::kPermissionDenied));
  EXPECT_TRUE(Fails(b()->Revoke(12345), ErrorCode::kInvalidKey));

  Fill(window.bytes.subspan(4000), 1);
  const uint64_t rest = b()->Grant(window.region, {.offset = 4000}).OrThrow();
  Bytes into(96);
  EXPECT_OK(Outcome(a()->Read({to_b_, rest, 0}, into)));
  EXPECT_TRUE(HasPattern(into, 1));
}

TEST_P(Conformance, MemoryThatIsWithdrawnUnderAnAccessIsLeftAlone) {
  constexpr size_t kSize = 24 * kMiB;
  Bytes local(kSize);
  for (const Exposure exposure : {Exposure::kGrant, Exposure::kVirtualAddresses}) {
    for (int variant = 0; variant < 4; ++variant) {
      SCOPED_TRACE(::testing::Message() << exposure << ", variant " << variant);
      const bool writes = (variant & 1) != 0;
      Window window = Expose(exposure, kSize);
      const std::span<std::byte> into = writes ? window.bytes : local;
      Fill(into, 0);
      Fill(writes ? local : window.bytes, 1);
      ASSERT_OK(writes ? a()->Write(window.At(0), local) : a()->Read(window.At(0), local));
      if ((variant & 2) != 0) PollUntil([&] { return HasPattern(into.first(8), 1); });
      if (exposure == Exposure::kGrant) {
        PollUntil([&] { return b()->Revoke(window.key, Timeout::zero()).ok(); });
      } else {
        ASSERT_OK(window.registration.Close());
      }
      Fill(window.bytes, 2);

      const Status outcome = Next(a()).status;
      EXPECT_TRUE(outcome.ok() || Fails(outcome, ErrorCode::kInvalidKey)) << outcome.ToString();
      Settle();
      EXPECT_TRUE(HasPattern(window.bytes, 2));
      EXPECT_TRUE(!outcome.ok() || HasPattern(local, 1));
      const auto* got = reinterpret_cast<const uint64_t*>(local.data());
      for (size_t i = 0; i < kSize / 8; i += 509) ASSERT_NE(got[i], window.word(i)) << i;
    }
  }
}

}  // namespace
}  // namespace weft::testing
