// fi_msg(3), fi_tagged(3), and cancellation and options from fi_endpoint(3).

#include <algorithm>
#include <cstring>

#include "tests/libfabric/fixture.h"

namespace weft::testing {
namespace {

// The arguments of any way to send or receive.
struct Call {
  fid_ep* ep;
  Bytes& bytes;
  fi_addr_t peer;
  void* context;
  std::vector<iovec> pieces = Pieces(bytes);
  void* start = bytes.data();
  size_t size = bytes.size();
  fi_msg plain{pieces.data(), nullptr, pieces.size(), peer, context, kData};
  fi_msg_tagged tagged{pieces.data(), nullptr, pieces.size(), peer, kTag, 0, context, kData};
};

struct Variant {
  const char* name;
  uint64_t traits;  // FI_MSG or FI_TAGGED, and FI_INJECT, FI_COMPLETION and FI_REMOTE_CQ_DATA.
  ssize_t (*post)(const Call&);
};

#define VARIANT(traits, function, ...)                            \
  {                                                               \
#function "(" #__VA_ARGS__ ")", traits,                       \
        [](const Call& c) { return function(c.ep, __VA_ARGS__); } \
  }

constexpr uint64_t kPlain = FI_MSG | FI_COMPLETION;
constexpr uint64_t kTagged = FI_TAGGED | FI_COMPLETION;
constexpr uint64_t kWithData = FI_REMOTE_CQ_DATA;

const Variant kSends[] = {
    VARIANT(kPlain, fi_send, c.start, c.size, nullptr, c.peer, c.context),
    VARIANT(kPlain, fi_sendv, c.pieces.data(), nullptr, 3, c.peer, c.context),
    VARIANT(kPlain | kWithData, fi_senddata, c.start, c.size, nullptr, kData, c.peer, c.context),
    VARIANT(kPlain, fi_sendmsg, &c.plain, FI_INJECT_COMPLETE),
    VARIANT(kPlain | kWithData, fi_sendmsg, &c.plain, kWithData | FI_TRANSMIT_COMPLETE),
    VARIANT(kPlain | FI_INJECT, fi_sendmsg, &c.plain, FI_INJECT),
    VARIANT(FI_MSG | FI_INJECT, fi_inject, c.start, c.size, c.peer),
    VARIANT(FI_MSG | FI_INJECT | kWithData, fi_injectdata, c.start, c.size, kData, c.peer),
    VARIANT(kTagged, fi_tsend, c.start, c.size, nullptr, c.peer, kTag, c.context),
    VARIANT(kTagged, fi_tsendv, c.pieces.data(), nullptr, 3, c.peer, kTag, c.context),
    VARIANT(kTagged | kWithData, fi_tsenddata, c.start, c.size, nullptr, kData, c.peer, kTag,
            c.context),
    VARIANT(kTagged, fi_tsendmsg, &c.tagged, FI_MORE),
    VARIANT(kTagged | kWithData, fi_tsendmsg, &c.tagged, kWithData | FI_DELIVERY_COMPLETE),
    VARIANT(kTagged | FI_INJECT, fi_tsendmsg, &c.tagged, FI_INJECT),
    VARIANT(FI_TAGGED | FI_INJECT, fi_tinject, c.start, c.size, c.peer, kTag),
    VARIANT(FI_TAGGED | FI_INJECT | kWithData, fi_tinjectdata, c.start, c.size, kData, c.peer,
            kTag),
};

const Variant kReceives[] = {
    VARIANT(FI_MSG, fi_recv, c.start, c.size, nullptr, c.peer, c.context),
    VARIANT(FI_MSG, fi_recvv, c.pieces.data(), nullptr, 3, c.peer, c.context),
    VARIANT(FI_MSG, fi_recvmsg, &c.plain, 0),
    VARIANT(FI_TAGGED, fi_trecv, c.start, c.size, nullptr, c.peer, kTag, 0, c.context),
    VARIANT(FI_TAGGED, fi_trecvv, c.pieces.data(), nullptr, 3, c.peer, kTag, 0, c.context),
    VARIANT(FI_TAGGED, fi_trecvmsg, &c.tagged, 0),
};

WEFT_ROUTED_SUITE(Messages, kAllRoutes);
WEFT_ROUTED_SUITE(ReliableMessages, kReliableRoutes);
WEFT_ROUTED_SUITE(Sources, kRdmRoutes);

TEST_P(Messages, EverySendMeetsEveryReceive) {
  Pair();
  const size_t inject_size = a().info->tx_attr->inject_size;
  const size_t large = std::min<size_t>(a().info->ep_attr->max_msg_size, 300'000);
  uint32_t seed = 0;
  const auto exchange = [&](const Variant& send, const Variant& receive, size_t size) {
    SCOPED_TRACE(std::string(send.name) + " to " + receive.name + ", " + std::to_string(size));
    const Bytes expected = Pattern(size, ++seed);
    Bytes outgoing = expected;
    Bytes incoming(size + 9);
    const Call in{b().ep, incoming, FI_ADDR_UNSPEC, Context()};
    const Call out{a().ep, outgoing, a().peer, Context()};
    ASSERT_EQ(receive.post(in), 0);
    ASSERT_EQ(send.post(out), 0);
    if ((send.traits & FI_INJECT) != 0) std::ranges::fill(outgoing, 0);

    const Entry entry =
        Expect(b().rx, in.context, FI_RECV | receive.traits | (send.traits & kWithData));
    incoming.resize(entry.len);
    EXPECT_TRUE(incoming == expected);
    EXPECT_TRUE((send.traits & kWithData) == 0 || entry.data == kData);
    EXPECT_TRUE(receive.traits == FI_MSG || entry.tag == kTag);
    if ((send.traits & FI_COMPLETION) != 0) Expect(a().tx, out.context, FI_SEND | receive.traits);
    EXPECT_TRUE(Empty(a().tx));
  };
  for (const Variant& send : kSends) {
    for (const Variant& receive : kReceives) {
      if ((send.traits & receive.traits) == 0) continue;
      for (const size_t size : {size_t{0}, size_t{30}, inject_size}) exchange(send, receive, size);
      if ((send.traits & FI_INJECT) == 0) exchange(send, receive, large);
    }
  }
}

TEST_P(Messages, TruncationIsAnErrorEntryWithTheOverflow) {
  Pair();
  const Bytes message = Pattern(100);
  Bytes buffer(100);
  void* context = Context();
  ASSERT_EQ(fi_trecv(b().ep, buffer.data(), 30, nullptr, FI_ADDR_UNSPEC, kTag, 0, context), 0);
  ASSERT_EQ(fi_tinjectdata(a().ep, message.data(), 100, kData, a().peer, kTag), 0);
  const Entry entry = ExpectFailure(b().rx, context, FI_ETRUNC);
  EXPECT_EQ(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(std::tuple(entry.len, entry.olen, entry.tag, entry.data),
            std::tuple(30, 70, kTag, kData));
  EXPECT_FALSE(entry.text.empty());
  Bytes expected = Pattern(30);
  expected.resize(100);
  EXPECT_EQ(buffer, expected);
  Flush();
}

TEST_P(Messages, WhatExceedsALimitIsRefused) {
  Pair();
  Bytes bytes(a().info->tx_attr->inject_size + 1);
  EXPECT_LT(fi_inject(a().ep, bytes.data(), bytes.size(), a().peer), 0);
  const size_t limit = std::max(a().info->tx_attr->iov_limit, a().info->rx_attr->iov_limit);
  const std::vector<iovec> list(limit + 1, {bytes.data(), 1});
  EXPECT_EQ(fi_sendv(a().ep, list.data(), nullptr, list.size(), a().peer, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_recvv(b().ep, list.data(), nullptr, list.size(), b().peer, nullptr), -FI_EINVAL);
  Flush();
  EXPECT_TRUE(Empty(a().tx));
}

TEST_P(Messages, CancelEndsOnlyTheReceiveWithThatContext) {
  Pair();
  void* cancelled = Context();
  void* kept = Context();
  char byte = 0;
  for (void* context : {cancelled, kept}) {
    ASSERT_EQ(fi_trecv(b().ep, &byte, 1, nullptr, FI_ADDR_UNSPEC, kTag, 0, context), 0);
  }
  ASSERT_EQ(fi_cancel(&b().ep->fid, cancelled), 0);
  EXPECT_EQ(ExpectFailure(b().rx, cancelled, FI_ECANCELED).flags, FI_TAGGED | FI_RECV);
  ASSERT_EQ(fi_tinject(a().ep, "x", 1, a().peer, kTag), 0);
  Expect(b().rx, kept, FI_TAGGED | FI_RECV);
  fi_cancel(&b().ep->fid, kept);
  EXPECT_TRUE(Empty(b().rx));
}

TEST_P(Messages, AMultiReceiveBufferIsReleasedBelowTheMinimum) {
  Pair({}, [](Party& party) {
    size_t value = 250;
    size_t size = sizeof(value);
    Check(fi_setopt(&party.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, size), "set");
    value = 0;
    Check(fi_getopt(&party.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size), "get");
    EXPECT_EQ(value, 250);
  });
  const auto send = [&](uint32_t seed) {
    Check(fi_inject(a().ep, Pattern(96, seed).data(), 96, a().peer), "fi_inject");
  };
  send(0);
  Flush();
  Bytes buffer(600);
  const iovec whole{buffer.data(), buffer.size()};
  const fi_msg receive{&whole, nullptr, 1, FI_ADDR_UNSPEC, Context()};
  ASSERT_EQ(fi_recvmsg(b().ep, &receive, FI_MULTI_RECV), 0);
  for (uint32_t i = 1; i < 5; ++i) send(i);
  for (uint32_t i = 0; i < 4; ++i) {
    const Entry entry =
        Expect(b().rx, receive.context, FI_MSG | FI_RECV | (i == 3 ? FI_MULTI_RECV : 0));
    ASSERT_EQ(entry.buf, &buffer[96 * i]);
    EXPECT_EQ(Bytes(&buffer[96 * i], &buffer[96 * i + entry.len]), Pattern(96, i));
  }
  Flush();

  ASSERT_EQ(fi_recvmsg(b().ep, &receive, FI_MULTI_RECV), 0);
  EXPECT_EQ(Expect(b().rx, receive.context, FI_MSG | FI_RECV).buf, buffer.data());
  ASSERT_EQ(fi_cancel(&b().ep->fid, receive.context), 0);
  EXPECT_NE(ExpectFailure(b().rx, receive.context, FI_ECANCELED).flags & FI_MULTI_RECV, 0);
}

TEST_P(Messages, DefaultFlagsApplyToCallsThatTakeNone) {
  Pair({.bind_flags = FI_SELECTIVE_COMPLETION});
  void* reported = Context();
  ASSERT_EQ(fi_send(a().ep, "x", 1, nullptr, a().peer, Context()), 0);
  uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
  ASSERT_EQ(fi_control(&a().ep->fid, FI_SETOPSFLAG, &flags), 0);
  flags = FI_TRANSMIT;
  ASSERT_EQ(fi_control(&a().ep->fid, FI_GETOPSFLAG, &flags), 0);
  EXPECT_EQ(flags & ~FI_TRANSMIT, FI_COMPLETION);
  const fi_msg silent{.addr = a().peer, .context = Context()};
  ASSERT_EQ(fi_sendmsg(a().ep, &silent, 0), 0);
  ASSERT_EQ(fi_inject(a().ep, "x", 1, a().peer), 0);
  ASSERT_EQ(fi_send(a().ep, "x", 1, nullptr, a().peer, reported), 0);
  Expect(a().tx, reported, FI_MSG | FI_SEND);
  Flush();
  EXPECT_TRUE(Empty(a().tx));

  Bytes buffer(1 << 20);
  flags = FI_RECV | FI_COMPLETION | FI_MULTI_RECV;
  ASSERT_EQ(fi_control(&b().ep->fid, FI_SETOPSFLAG, &flags), 0);
  ASSERT_EQ(fi_recv(b().ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, reported), 0);
  for (int i = 0; i < 4; ++i) Expect(b().rx, reported, FI_MSG | FI_RECV);
  ASSERT_EQ(b().Close(&b().ep->fid), 0);
}

TEST_P(Messages, AnAliasHasDefaultFlagsOfItsOwn) {
  Pair({.bind_flags = FI_SELECTIVE_COMPLETION});
  fid_ep* alias = nullptr;
  ASSERT_EQ(fi_ep_alias(a().ep, &alias, FI_TRANSMIT | FI_COMPLETION), 0);
  a().Own(&alias->fid);
  void* reported = Context();
  ASSERT_EQ(fi_send(a().ep, "x", 1, nullptr, a().peer, Context()), 0);
  ASSERT_EQ(fi_send(alias, "x", 1, nullptr, a().peer, reported), 0);
  Expect(a().tx, reported, FI_MSG | FI_SEND);
  Flush();
}

TEST_P(ReliableMessages, TagsMatchUnderTheIgnoreMaskInTheOrderSent) {
  Pair();
  ASSERT_EQ(fi_inject(a().ep, "u", 1, a().peer), 0);
  for (const uint64_t tag : {0x201, 0x102, 0x101}) {
    ASSERT_EQ(fi_tinject(a().ep, "t", 1, a().peer, tag), 0);
  }
  Flush();
  const auto take = [&](uint64_t tag, uint64_t ignore) {
    char byte = 0;
    Check(fi_trecv(b().ep, &byte, 1, nullptr, FI_ADDR_UNSPEC, tag, ignore, nullptr), "fi_trecv");
    return Expect(b().rx, nullptr, FI_TAGGED | FI_RECV).tag;
  };
  EXPECT_EQ(take(0x1ff, 0xff), 0x102);
  EXPECT_EQ(take(0x101, 0), 0x101);
  EXPECT_EQ(take(0, ~uint64_t{0}), 0x201);
}

TEST_P(ReliableMessages, PeekClaimAndDiscard) {
  Pair();
  for (const size_t size : {40, 300'000}) {
    const Bytes message = Pattern(size);
    Bytes buffer(size);
    const iovec whole{buffer.data(), size};
    const auto ask = [&](uint64_t tag, uint64_t flags, void* context) {
      const size_t pieces = flags == FI_CLAIM ? 1 : 0;
      const fi_msg_tagged receive{&whole, nullptr, pieces, FI_ADDR_UNSPEC, tag, 0, context};
      Check(fi_trecvmsg(b().ep, &receive, flags), "fi_trecvmsg");
      Entry entry = Next(b().rx);
      EXPECT_EQ(entry.op_context, context);
      return entry;
    };
    for (uint64_t tag = 1; tag <= 3; ++tag) {
      ASSERT_EQ(fi_tsenddata(a().ep, message.data(), size, nullptr, kData, a().peer, tag, this), 0);
    }
    Flush();
    EXPECT_EQ(ask(4, FI_PEEK, Context()).err, FI_ENOMSG);
    const Entry seen = ask(1, FI_PEEK, Context());
    EXPECT_EQ(std::tuple(seen.err, seen.len, seen.tag, seen.data), std::tuple(0, size, 1, kData));
    EXPECT_EQ(seen.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);

    void* claims[] = {Context(), Context()};
    EXPECT_EQ(ask(1, FI_PEEK | FI_CLAIM, claims[0]).len, size);
    EXPECT_EQ(ask(2, FI_PEEK | FI_CLAIM, claims[1]).len, size);
    EXPECT_EQ(ask(3, FI_PEEK | FI_DISCARD, Context()).err, 0);
    for (uint64_t tag = 1; tag <= 3; ++tag) EXPECT_EQ(ask(tag, FI_PEEK, Context()).err, FI_ENOMSG);
    EXPECT_EQ(ask(2, FI_CLAIM | FI_DISCARD, claims[1]).err, 0);
    EXPECT_EQ(ask(1, FI_CLAIM, claims[0]).tag, 1);
    EXPECT_TRUE(buffer == message);
    for (int i = 0; i < 3; ++i) Expect(a().tx, this, FI_TAGGED | FI_SEND);
  }
}

TEST_P(ReliableMessages, DeliveryAndMatchCompleteWaitForTheReceive) {
  Pair();
  for (const uint64_t level : {FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE}) {
    const fi_msg_tagged send{.addr = a().peer, .tag = kTag, .context = Context()};
    ASSERT_EQ(fi_tsendmsg(a().ep, &send, level), 0);
    Flush();
    EXPECT_TRUE(Empty(a().tx));
    ASSERT_EQ(fi_trecv(b().ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, kTag, 0, nullptr), 0);
    Expect(a().tx, send.context, FI_TAGGED | FI_SEND);
    Expect(b().rx, nullptr, FI_TAGGED | FI_RECV);
  }
}

TEST_P(ReliableMessages, AFullQueuePushesBackAndLosesNothing) {
  Pair({.queue_size = 8});
  std::vector<uint64_t> numbers(100'000);
  size_t sent = 0;
  for (; sent < numbers.size(); ++sent) {
    numbers[sent] = sent;
    const ssize_t result = fi_send(a().ep, &numbers[sent], 8, nullptr, a().peer, &numbers[sent]);
    if (result == -FI_EAGAIN) break;
    ASSERT_EQ(result, 0);
  }
  ASSERT_GE(sent, 8);
  ASSERT_LT(sent, numbers.size());
  for (size_t i = 0; i < sent; ++i) {
    uint64_t number = 0;
    ASSERT_EQ(fi_recv(b().ep, &number, 8, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
    Expect(b().rx, nullptr, FI_MSG | FI_RECV);
    ASSERT_EQ(number, i);
    Expect(a().tx, &numbers[i], FI_MSG | FI_SEND);
  }
}

TEST_P(Sources, ADirectedReceiveTakesOnlyThatPeersMessage) {
  Pair();
  const fi_addr_t from_a = b().peer;
  Party& c = Join();
  c.OpenEndpoint();
  ASSERT_EQ(fi_enable(c.ep), 0);
  Introduce(b(), c);
  const fi_addr_t from_c = b().peer;
  char byte = 0;
  ASSERT_EQ(fi_recv(b().ep, &byte, 1, nullptr, from_c, nullptr), 0);
  ASSERT_EQ(fi_inject(a().ep, "a", 1, a().peer), 0);
  Flush();
  ASSERT_EQ(fi_inject(c.ep, "c", 1, c.peer), 0);
  EXPECT_EQ(Next(b().rx).source, from_c);
  EXPECT_EQ(byte, 'c');
  ASSERT_EQ(fi_recv(b().ep, &byte, 1, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
  EXPECT_EQ(Next(b().rx).source, from_a);
}

TEST_P(Sources, TheSourceIsIgnoredWithoutDirectedReceives) {
  Pair({.caps = FI_MSG});
  const fi_addr_t itself = b().Insert(Party::NameOf(&b().ep->fid).data());
  ASSERT_EQ(fi_recv(b().ep, nullptr, 0, nullptr, itself, nullptr), 0);
  ASSERT_EQ(fi_inject(a().ep, nullptr, 0, a().peer), 0);
  Expect(b().rx, nullptr, FI_MSG | FI_RECV);
  EXPECT_LT(fi_tinject(a().ep, nullptr, 0, a().peer, kTag), 0);
}

TEST_P(Sources, AnEndpointSendsToItself) {
  Pair();
  const fi_addr_t itself = b().Insert(Party::NameOf(&b().ep->fid).data());
  const Bytes message = Pattern(300'000);
  Bytes buffer(message.size());
  ASSERT_EQ(fi_send(b().ep, message.data(), message.size(), nullptr, itself, nullptr), 0);
  ASSERT_EQ(fi_recv(b().ep, buffer.data(), buffer.size(), nullptr, itself, nullptr), 0);
  EXPECT_EQ(Expect(b().rx, nullptr, FI_MSG | FI_RECV).source, itself);
  Expect(b().tx, nullptr, FI_MSG | FI_SEND);
  EXPECT_TRUE(buffer == message);
}

TEST_P(Sources, ASendToAClosedEndpointFails) {
  Pair();
  ASSERT_EQ(b().Close(&b().ep->fid), 0);
  const fi_msg send{.addr = a().peer, .context = Context()};
  ASSERT_EQ(fi_sendmsg(a().ep, &send, FI_TRANSMIT_COMPLETE), 0);
  const Entry entry = Next(a().tx);
  EXPECT_NE(entry.err, 0);
  EXPECT_EQ(entry.op_context, send.context);
  EXPECT_EQ(entry.flags, FI_MSG | FI_SEND);
}

TEST_F(Provider, InjectsOfManyClosedEndpointsReachAReceiverThatWasBusy) {
  constexpr uint32_t kSenders = 160;
  Party& receiver = Join({}, 1);
  receiver.OpenEndpoint();
  Check(fi_enable(receiver.ep), "fi_enable");
  const Bytes name = Party::NameOf(&receiver.ep->fid);
  const size_t size = receiver.info->tx_attr->inject_size;
  for (uint32_t i = 0; i < kSenders; ++i) {
    Party sender(Gateway(0).socket(), {});
    sender.OpenEndpoint();
    Check(fi_enable(sender.ep), "fi_enable");
    ASSERT_EQ(fi_tinject(sender.ep, Pattern(size, i).data(), size, sender.Insert(name.data()), i),
              0);
  }
  Bytes into(size);
  for (uint32_t i = 0; i < kSenders; ++i) {
    ASSERT_EQ(fi_trecv(receiver.ep, into.data(), size, nullptr, FI_ADDR_UNSPEC, i, 0, Context()),
              0);
    ASSERT_EQ(Next(receiver.rx).err, 0);
    ASSERT_EQ(into, Pattern(size, i));
  }
}

}  // namespace
}  // namespace weft::testing
