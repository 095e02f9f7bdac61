# shellcheck shell=bash
# Runs work in the time that tests leave idle. Sourced by ./dev and .ci/run.

# start_when_idle COMMAND...: starts it in the background, leaves its process id in $!, and ends it
# when this script ends. A script can have one such command.
start_when_idle() {
  # Linux may share the processors among sessions first, and tests start each program in a session
  # of its own. The command gives way to those only if its whole session has a low priority.
  # shellcheck disable=SC2016
  setsid sh -c 'echo 19 2>/dev/null >/proc/self/autogroup; exec nice -n 19 "$@"' sh "$@" &
  # shellcheck disable=SC2064
  trap "kill -- -$! 2>/dev/null || true" EXIT
}
