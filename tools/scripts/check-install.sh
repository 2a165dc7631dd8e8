#!/usr/bin/env bash
# Installs Spanlease as a user would, and runs it. It needs root, and leaves the system as it was.
# usage: tools/scripts/check-install.sh [deb] [units] [cargo]
#
# deb     The package in target/package runs the demo, as root and as an ordinary user.
# units   Its services run under systemd in a guest, set up by the commands of docs/how-to/install.md.
# cargo   The last commit, built by `cargo install --git`, runs the demo likewise.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD

fail() {
    echo "check-install: $1" >&2
    exit 1
}

# Gives this namespace a system to install into, whose changes go with it.
overlay_the_system() {
    ip link set lo up
    mount -t tmpfs run /run
    for dir in etc usr var; do
        mkdir -p "$work/$1/$dir"/{upper,work}
        mount -t overlay -o "lowerdir=/$dir,upperdir=$work/$1/$dir/upper,workdir=$work/$1/$dir/work" overlay "/$dir"
    done
}

# The sources are hidden, so that the binary can rely on none of them.
run_the_demo() {
    cd /
    mount -t tmpfs hidden "$checkout"
    mount -t tmpfs hidden "${CARGO_HOME:-$HOME/.cargo}"
    for user in root nobody; do
        echo "== $1 demo, as $user"
        # shellcheck disable=SC2086 # the arguments are words
        setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups \
            env -i PATH=/usr/bin:/bin timeout 600 "$1" demo ${DEMO_ARGS:-}
    done
}

isolated_deb() {
    overlay_the_system deb
    dpkg --install target/package/spanlease_*.deb
    run_the_demo /usr/bin/spanlease
    dpkg --purge spanlease
    [ ! -e /etc/spanlease ] || fail "purging left /etc/spanlease"
}

isolated_cargo() {
    overlay_the_system cargo
    install "$work/installed/bin/spanlease" /usr/local/bin/
    run_the_demo /usr/local/bin/spanlease
}

# In the background, so that an interrupted check can kill it: unshare ignores gentler signals.
isolate() {
    unshare --mount --net --ipc --pid --fork --kill-child --mount-proc tools/scripts/check-install.sh --isolated "$1" "$work" &
    wait $!
}

if [ "${1:-}" = --isolated ] && [ $$ = 1 ]; then
    work=$3
    "isolated_$2"
    exit
fi

[ "$(id -u)" = 0 ] || fail "it needs root"
[ $# -gt 0 ] || set -- deb units cargo
for case in "$@"; do
    [[ $case =~ ^(deb|units|cargo)$ ]] || fail "the cases are deb, units and cargo, not $case"
done
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$work"' EXIT
for case in "$@"; do
    case $case in
    deb) isolate deb ;;
    units) tools/scripts/run-in-guest.sh tools/scripts/guest/units.sh ;;
    cargo)
        (cd / && cargo install --locked --features rdma --root "$work/installed" --git "file://$checkout" spanlease)
        isolate cargo
        ;;
    esac
    echo "== $case passed"
done
