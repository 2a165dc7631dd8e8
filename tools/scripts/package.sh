#!/usr/bin/env bash
# Makes a Debian package of a binary in target/package, and checks it with lintian and systemd-analyze.
# usage: tools/scripts/package.sh BINARY
set -euo pipefail
binary=$(realpath "${1:?name the binary}")
cd "$(dirname "$0")/../.."
umask 022
out=$PWD/target/package
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/spanlease
mkdir -p "$tree/completions"

cp -r deploy/{config,debian,monitoring} docs README.md "$tree"
cp deploy/systemd/*.service "$tree/debian"
for unit in "$tree"/debian/*.service; do mv "$unit" "$tree/debian/spanlease.${unit##*/}"; done
cp deploy/systemd/spanlease.sysusers "$tree/debian"
cp "$binary" "$tree/spanlease"
"$binary" completions bash >"$tree/completions/spanlease"
"$binary" completions fish >"$tree/completions/spanlease.fish"
"$binary" completions zsh >"$tree/completions/_spanlease"

changed=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
cp portal/app/vendor/LICENSES.txt "$tree/portal-licenses.txt"
cargo tree --quiet --locked --features rdma --edges normal,no-proc-macro --prefix none --format '{p}: {l}' |
    sed '/^spanlease/d; s/ (\*)$//' | sort -u >"$tree/crates.txt"
cat - LICENSE-MIT >"$tree/debian/copyright" <<END
Copyright $(date -u -d "@$changed" +%Y) The Spanlease contributors

Spanlease is licensed under MIT, below, or under Apache-2.0, at your option.
The latter is in /usr/share/common-licenses/Apache-2.0.

crates.txt lists the Rust libraries that are linked in, with their licences.
portal-licenses.txt has those of the portal's libraries.

END

# In Debian's order a tilde, and not a hyphen, puts a pre-release before its release.
version=$("$binary" --version | sed 's/.* //; s/-/~/')
cat >"$tree/debian/changelog" <<END
spanlease ($version) unstable; urgency=medium

  * Spanlease $version.

 -- $(sed -n 's/^Maintainer: //p' deploy/debian/control)  $(date -Ru -d "@$changed")
END

(cd "$tree" && dpkg-buildpackage --build=binary --no-sign --no-pre-clean >"$work/log" 2>&1) || {
    cat "$work/log" >&2
    exit 1
}
deb=$(echo "$work"/spanlease_*.deb)
lintian --allow-root --fail-on error,warning --tag-display-limit 0 "$deb"

# The units as packaged, over this system's own targets.
root=$work/root
dpkg-deb --extract "$deb" "$root"
mkdir -p "$root/etc/systemd/system"
cp -d /lib/systemd/system/*.target "$root/etc/systemd/system"
for unit in deploy/systemd/*.service; do
    unit=${unit##*/}
    # Of a key that it does not know, it only warns.
    if ! complaints=$(systemd-analyze verify --root="$root" --man=no "$unit" 2>&1) || [ -n "$complaints" ]; then
        echo "$unit: $complaints" >&2
        exit 1
    fi
    systemd-analyze security --offline=yes --threshold=25 "deploy/systemd/$unit" | tail -n 1
done

rm -rf "$out"
mkdir -p "$out"
mv "$deb" "$out"
echo "Wrote target/package/${deb##*/}"
