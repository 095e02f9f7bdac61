// What `weftctl --help` says beyond flags and examples. `./dev reference` copies it to the manual.
#pragma once

#include <string_view>

namespace weft::ctl {

inline constexpr const char* kGeneralHelp =
    R"(Names are F (fabric), F/D (domain), and F/D/E (endpoint, region or transfer).
The API's full names work too, and - matches any id of a parent. Global options go before or
after the command. Write an IPv6 gateway as [::1]:7470. Proxy variables such as http_proxy
are ignored.

Values:
- A size is 4096, 1Gi or 1.5GiB in powers of 1024, or 1G or 1GB in powers of 1000. Case does
  not matter, and it must come to whole bytes.
- A rate is a size for each second (2GB, 2GB/s), or bits (25Gbit/s, 25Gb/s, 25Gbps). 25Gb is
  refused as ambiguous, and so is 25G except under the key max_bytes_per_second.
- A duration is 500ms, 2m30s or 90 mins. --timeout and --interval also take plain seconds.

With --gateways, a command runs on up to 4096 gateways at once. A name stands for all its
addresses, and is looked up once. TLS checks --server-name, or else that name. Tables gain
the column GATEWAY, other lines start with IP:PORT, and JSON and YAML are a list of
{gateway, result} or {gateway, error}, which watch, ping and top print one at a time. A
gateway that fails does not stop the others, whose changes stay. The exit code is that of
the failures, or 1 if they differ. put, cat, copy, cancel, backup, restore, recover, purge
and --etag are refused.

For scripts, JSON and YAML have the API's field names, full names and a kind. Sizes are
bytes, and enums are lower-case words. watch, ping and top print a line of JSON, or a YAML
document, for each event. Tables may change. Control characters are escaped, and an error is
one line on standard error. After Ctrl-C, put, copy and apply clean up; another, a second or
more later, ends them at once.

Examples:
  weftctl create region default/default/scratch --size 1GiB
  weftctl put model.bin default/default/model
  weftctl copy default/default/model node-2:7470/default/default/model
  weftctl --gateways weft.weft.svc:7470 get node
  weftctl COMMAND --help

Exit codes: 0 success, 1 other failure, 2 bad input, 3 not found, 4 conflict,
5 unreachable or timed out, 6 out of space or quota, 7 a check of doctor failed,
8 not authenticated or not allowed, 128+N ended by signal N.)";

struct CommandHelp {
  std::string_view command;
  std::string_view text;
};

// clang-format off
inline constexpr CommandHelp kCommandHelp[] = {
{"apply",
R"(Makes the resources that the file names match it, and leaves all others alone. The whole
file is checked first. A step can still fail, as when two regions fit only one at a time,
and --dry-run does not foresee that. Then, or on Ctrl-C, the earlier steps are undone and
any that could not be is named. Other clients can see the steps in between. A replaced
secret cannot be put back, so secrets change last. It never deletes to make a change, so it
stops if a region's size or retain differs.)"},
{"create",
R"(White space around the text of a secret or a token is dropped, and the file - is standard
input.)"},
{"put",
R"(The region has the file's size, which may be 0, and appears only once it is whole. A pipe
will do. A file is read twice, and refused if it changed meanwhile.)"},
{"copy",
R"(Both ends are in one fabric. A missing destination becomes a retained region. One that
exists is overwritten and keeps its settings, and the copy is refused if it lacks what the
flags ask for. -l labels the transfer. Ctrl-C, SIGTERM or SIGHUP cancels the copy, which
leaves the destination incomplete. It ends by printing the rate, the transport and the
64-bit XXH3 checksum.)"},
{"backup",
R"(The file holds secrets and tokens unencrypted, and has mode 0600. It leaves out transfers,
what programs own and what is set aside. Nothing pauses: each region is read twice, at a
moment of its own, and one that keeps changing is named and saved as incomplete.)"},
{"restore",
R"(A file that is damaged, cut short or of a newer format is refused. A resource that fails
does not stop the others, and the command is safe to run again.
- What is missing is made, with its uid, settings, secret or token, and bytes. A region that
  was not retained comes back memory-lost. What the manifests no longer declare soon goes
  again.
- What exists is left, except that a retained region is filled if it lost its bytes, or was
  made again and is neither written nor mapped.
- A region whose bytes are set aside is left, since those may be newer.
- A domain with a token or user ids that was deleted here after the backup comes back
  closed, unless PART names it or its fabric.
- What is in a fabric that now belongs to another tenant fails, unless PART names the fabric
  or a part of it.)"},
{"recover",
R"(The region gets its size, access and labels from the note beside the file, and its domain
must exist. A region of that name is filled only if it holds no bytes. A file with no note
needs REGION, and --size to lose its padding. It comes back with no fabric access, and
incomplete, since nobody knows whether its writer had finished: read it with `weftctl cat
--allow-incomplete`.)"},
{"ping",
R"(Stops at the first failure. A reply over a fallback says why the better link is not in use.)"},
{"doctor",
R"(The checks run in the gateway and take less than 10 s. Each is ok, skipped, warning or
failed, and each warning and failure comes with a fix. Only a failure changes the exit code.
For the peer's own node, run `weftctl --gateway PEER doctor`.)"},
{"top",
R"(The busiest endpoints come first, and transfers count under _gateway. ATOMIC/s adds plain
and fetching atomics, and REMOTE/s all that peers do through the endpoint. JSON and YAML
have a rate for each operation, such as remote_write_bytes_per_second.)"},
{"bench",
R"(Each size gets a pass in which every byte is checked, a ping-pong and a stream. The ends are
not pinned and they wait, so a program that pins itself and polls can do better. --timeout
is added to the longest time limit, 8 min. With --gateways and no PEER, each node measures
itself.)"},
{"context",
R"(`set` stores the global flags that it is given, after checking their files, and the first
context becomes current. `use none` leaves none current. Flags win over a context, and so
does $WEFT_GATEWAY unless --context names the context.

Contexts are kept in $WEFT_CONFIG, or in weft/contexts.yaml under $XDG_CONFIG_HOME or
~/.config. The file holds paths, which start from its directory, and never a key or a token.
It is rewritten without its comments:
  version: 1
  current: prod
  contexts:
    - {name: prod, gateway: "node-1:7470", ca: ca.crt, cert: me.crt, key: me.key})"},
{"trial-certs",
R"(The directory gets:
- gateway/, with all that a node needs: tls.crt, tls.key, ca.crt, access.yaml and
  weftd.yaml.
- ca.crt and ca.key, the authority. Keep its key off the nodes.
- admin.crt and admin.key, viewer.token, and owner-F.token for each --owner.
- contexts.yaml, with a context for each user, which names the gateway of --gateway.
The keys are P-256. The gateways' certificate has the names weft-gateway, localhost,
127.0.0.1 and ::1, and each --host.)"},
{"completion",
R"(To load it, put `source <(weftctl completion bash)` in ~/.bashrc, or the same for zsh in
~/.zshrc after compinit.)"},
};
// clang-format on

}  // namespace weft::ctl
