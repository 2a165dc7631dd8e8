#!/usr/bin/env bash
# Runs a command in a new network namespace that has only loopback, so that nothing it dials is outside.
# usage: tools/scripts/isolate.sh COMMAND...
set -euo pipefail
flags=(--net)
[ "$(id -u)" = 0 ] || flags+=(--map-current-user --keep-caps)
exec unshare "${flags[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
