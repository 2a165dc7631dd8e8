#!/usr/bin/env bash
# Runs a command of this host as root in a throw-away QEMU guest that has Soft-RoCE, and exits with its status.
# usage: tools/scripts/run-in-guest.sh COMMAND [ARG...]
#
# The guest sees the host's files, read-only under a RAM overlay, and has no outside network. tools/scripts/guest/ sets it up.
# Its kernel, and QEMU if none is on PATH, are fetched with apt-get and unpacked into target/guest, never installed.
# GUEST_TIMEOUT is in seconds. GUEST_OUT is a directory that the guest may write, as /run/out.
# GUEST_MODULES names more kernel modules to load.
# Status 124 is a timeout and 125 a failure of the guest. stderr is merged into stdout.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
scripts=$(cd "$(dirname "$0")" && pwd)
cache=$(realpath "$scripts/../..")/target/guest

fail() {
    echo "run-in-guest: $1" >&2
    exit "${2:-125}"
}

[ $# -gt 0 ] || fail "name a command to run"
[ "$(uname -m)" = x86_64 ] || fail "the guest runs this host's programs, and is x86-64"
work=$(mktemp -d)
pid=
# shellcheck disable=SC2317 # called by the trap
clean_up() {
    if [ -n "$pid" ] && kill "$pid" 2>/dev/null; then wait "$pid" || true; fi
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
mkdir -p "$cache" "$work"/{root/{bin,modules},job}

# unpack DIR PACKAGE...
unpack() {
    [ $# -gt 1 ] || fail "apt knows no package for $(basename "$1"); it takes Debian 12 or 13, after apt-get update"
    echo "Unpacking into $1: ${*:2}" >&2
    mkdir "$work/debs"
    (cd "$work/debs" && apt-get -qq -o APT::Sandbox::User=root download "${@:2}") >&2 || fail "the download failed"
    rm -rf "$1.partial"
    for deb in "$work"/debs/*.deb; do dpkg-deb -x "$deb" "$1.partial"; done
    mv "$1.partial" "$1"
    rm -r "$work/debs"
}

exec 9>"$cache/lock"
flock 9
if [ ! -d "$cache/kernel" ]; then
    mapfile -t packages < <(apt-cache pkgnames linux-image-6.12. | grep -E '[0-9]-amd64-unsigned$' | sort -V | tail -1)
    unpack "$cache/kernel" "${packages[@]}"
fi
kernel=$cache/kernel
[ -d "$kernel/lib/modules" ] || ln -s usr/lib "$kernel/lib"
release=$(ls "$kernel/lib/modules")
[ -f "$kernel/lib/modules/$release/modules.dep" ] || depmod -b "$kernel" "$release"
qemu=(qemu-system-x86_64)
if ! command -v qemu-system-x86_64 >/dev/null; then
    # Installing it could remove a qemu-utils of another version.
    if [ ! -d "$cache/qemu" ]; then
        mapfile -t packages < <(apt-get -s install --no-install-recommends qemu-system-x86 | awk '/^Inst/ {print $2}')
        unpack "$cache/qemu" "${packages[@]}"
    fi
    usr=$cache/qemu/usr
    qemu=(env "LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu:$cache/qemu/lib/x86_64-linux-gnu"
        "QEMU_MODULE_DIR=$usr/lib/x86_64-linux-gnu/qemu"
        "$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios")
fi
exec 9>&-

# The modules in dependency order, decompressed here because that is slow under emulation.
order=100
# shellcheck disable=SC2086 # a list of words
modprobe -C /dev/null -d "$kernel" -S "$release" -a --show-depends virtio_pci virtio_console 9pnet_virtio 9p overlay \
    crc32_generic veth sch_netem sch_ingress cls_u32 act_gact rdma_rxe ib_uverbs ${GUEST_MODULES:-} |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
    while read -r module; do
        case $module in
        *.xz) busybox xzcat "$module" ;;
        *) cat "$module" ;;
        esac >"$work/root/modules/$((order++)).ko"
    done
cp "$(command -v busybox)" "$work/root/bin/busybox"
cp "$scripts/guest/init.sh" "$work/root/init"
(cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/initrd"
cp "$scripts/guest/main.sh" "$work/job/"
{
    printf 'cd %q && exec env PATH=%q HOME=%q SPANLEASE_GUEST=1' "$PWD" "$PATH" "${HOME:-/root}"
    printf ' %q' "$@"
} >"$work/job/command.sh"

# Without address randomisation QEMU can keep its translation of a program, which then starts three times as fast.
timeout --foreground -k 5 "${GUEST_TIMEOUT:-900}" "${qemu[@]}" \
    -accel tcg,thread=multi -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,+aes,+pclmulqdq -smp 2 -m 3072 \
    -nodefaults -no-user-config -display none -nic none -no-reboot \
    -kernel "$kernel/boot/vmlinuz-$release" -initrd "$work/initrd" \
    -append "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests tsc=reliable no_timer_check norandmaps" \
    -serial "file:$work/console" -chardev file,id=io,path=/dev/stdout,append=on \
    -device virtio-serial-pci -device virtserialport,chardev=io \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$work/job,mount_tag=job,security_model=none" \
    -virtfs "local,path=${GUEST_OUT:-$work/job},mount_tag=out,security_model=none" </dev/null > >(cat) &
pid=$!
status=0
wait "$pid" || status=$?
pid=
[ ! -s "$work/job/status" ] || exit "$(cat "$work/job/status")"
tail -n 30 "$work/console" >&2 || true
[ "$status" != 124 ] || fail "the guest timed out" 124
fail "the guest gave no exit status, and QEMU gave $status"
