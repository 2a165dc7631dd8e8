#!/usr/bin/env bash
# Builds deploy/Dockerfile with podman, and copies files between two agents of the image through a broker of the image.
# With BASES=debootstrap, the two base images are made from Debian's packages and this host's Rust, and not pulled.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:$(find /usr/lib/postgresql -maxdepth 2 -name bin | sort -V | tail -1)
store=$PWD/target/image
engine=(podman --root "$store/root" --runroot "$store/run" --runtime runc --cgroup-manager cgroupfs --events-backend none)

make_bases() {
    local root=$store/debian
    rm -rf "$root"
    debootstrap --variant=minbase bookworm "$root" >/dev/null
    rm "$root"/var/cache/apt/archives/*.deb
    tar -C "$root" -c . | "${engine[@]}" import -q - docker.io/library/debian:bookworm-slim
    chroot "$root" apt-get install -y -qq --no-install-recommends build-essential ca-certificates >/dev/null
    cp -a "$(rustc --print sysroot)"/{bin,lib} "$root/usr/local/"
    # So that cargo trusts whatever stands between this host and the registry.
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
    tar -C "$root" -c . | "${engine[@]}" import -q --change 'ENV CARGO_HOME=/usr/local/cargo' \
        --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' - "docker.io/library/$(sed -n 's/^FROM \(rust:[^ ]*\).*/\1/p' deploy/Dockerfile)"
    rm -rf "$root"
}

if [ "${1:-}" != run ]; then
    mkdir -p "$store"
    pull=missing
    if [ "${BASES:-}" = debootstrap ]; then
        "${engine[@]}" image exists docker.io/library/debian:bookworm-slim || make_bases
        pull=never
    fi
    "${engine[@]}" build --pull="$pull" --network host --isolation chroot --ignorefile deploy/Dockerfile.dockerignore \
        -f deploy/Dockerfile -t localhost/spanlease .
    exec tools/scripts/isolate.sh "$0" run
fi

scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
as_server() { runuser -u nobody -- "$@" >/dev/null; }
finish() {
    local status=$?
    [ "$status" = 0 ] || for name in broker hq aidc; do "${engine[@]}" logs --tail 20 "$name" || true; done
    "${engine[@]}" rm -f -t 0 --ignore broker hq aidc >/dev/null
    as_server pg_ctl stop -D postgres/data -m immediate || true
    rm -rf "$scratch"
}
trap finish EXIT
install -d -o nobody postgres
as_server initdb -D postgres/data --username spanlease --auth trust --encoding UTF8 --locale C --no-sync
as_server pg_ctl start -D postgres/data -l postgres/log -o "-k $scratch/postgres -c listen_addresses="
install -d -o 10001 -g 10001 secrets state work work/{hq,aidc} work/hq/samples
head -c 32 /dev/urandom | od -An -v -tx1 | tr -d ' \n' | install -m 400 -o 10001 /dev/stdin secrets/secrets.key
head -c 20000000 /dev/urandom | split -b 3000000 - work/hq/samples/

# By default podman asks for higher limits than some hosts allow.
export CONTAINERS_CONF=$scratch/containers.conf
printf '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n' >"$CONTAINERS_CONF"
# As the chart runs it: with a read-only root, and no capabilities.
run=("${engine[@]}" run --network host --read-only --cap-drop all --security-opt no-new-privileges
    -v "$scratch/state:/var/lib/spanlease" -v "$scratch/work:/work" -w /work)
admin() { "${run[@]}" --rm -e SPANLEASE_CONTEXT=/var/lib/spanlease/admin.context localhost/spanlease "$@"; }
tenant() { "${run[@]}" --rm -e SPANLEASE_CONTEXT=acme.context localhost/spanlease "$@"; }
eventually() {
    for _ in $(seq 100); do "$@" && return; sleep 0.3; done
    echo "in vain: $*" >&2
    return 1
}
both_online() { [ "$(tenant endpoint list --json | jq 'map(select(.online)) | length')" = 2 ]; }

"${run[@]}" -d --name broker -v "$scratch/secrets:/etc/spanlease/secrets:ro" -v "$scratch/postgres:/run/postgresql" \
    -e 'DATABASE_URL=postgres://spanlease@localhost/postgres?host=/run/postgresql' localhost/spanlease >/dev/null
eventually test -e state/admin.context
[ "$(stat -c %u state/admin.context)" = 10001 ]
curl -fsS --noproxy '*' --cacert state/tls.crt "$(jq -r .url state/admin.context)/portal/" | grep '<html' >/dev/null
cat >work/wan.toml <<TOML
site = [{name = "hq"}, {name = "aidc"}]
link = [{name = "north", between = ["hq", "aidc"], capacity = "1Gbit/s", delay = "1ms"}]
TOML
admin topology apply wan.toml
admin tenant create acme
host=1
for name in hq aidc; do
    admin agent invite $name --site $name --tenant acme
    "${run[@]}" -d --name $name localhost/spanlease agent run --dir $name-agent --invite $name.invite --root $name \
        --bind 127.0.0.$((++host)) --advertise 127.0.0.$host >/dev/null
done
eventually both_online
tenant copy hq:/samples aidc:/samples --within 10m --wait --timeout 60s
diff -r work/hq/samples work/aidc/samples
for name in hq aidc broker; do
    "${engine[@]}" stop $name >/dev/null
    [ "$("${engine[@]}" inspect --format '{{.State.ExitCode}}' $name)" = 0 ]
done
echo "The image works, and has $("${engine[@]}" images --format '{{.Size}}' localhost/spanlease)."
