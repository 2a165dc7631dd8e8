#!/usr/bin/env bash
# Builds the released commit, sets it to work, and has a newer binary take over its broker and agents in mid-transfer.
# usage: tools/scripts/check-upgrade.sh BINARY
set -euo pipefail
released=ab0162e
new=$(realpath "$1")
cd "$(dirname "$0")/../.."
old=$PWD/target/released/target/debug/spanlease

if [ "${2:-}" != run ]; then
    mkdir -p target/released
    git archive $released | tar -x -C target/released
    (cd target/released && cargo build --locked --quiet)
    exec tools/scripts/isolate.sh "$0" "$new" run
fi

scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
declare -A pids
stop() {
    for name; do
        kill "${pids[$name]}" && wait "${pids[$name]}"
        unset "pids[$name]"
    done
}
finish() {
    [ $? = 0 ] || tail -n 15 ./*.log
    stop "${!pids[@]}" || true
    rm -rf "$scratch"
}
trap finish EXIT
eventually() {
    for _ in $(seq 200); do "$@" >/dev/null 2>&1 && return; sleep 0.3; done
    echo "in vain: $*" >&2
    return 1
}
admin() { SPANLEASE_CONTEXT=broker/admin.context $binary "$@"; }
tenant() { SPANLEASE_CONTEXT=acme.context $binary "$@"; }
shows() { tenant show "$1" --json | jq -e "$2"; }
both_online() { tenant endpoint list --json | jq -e 'map(select(.online)) | length == 2'; }
start_broker() {
    $binary server --dir broker --listen 127.0.0.1:7443 2>>broker.log &
    pids[broker]=$!
    eventually admin tenant list
}
start_agents() {
    for end in hq=127.0.0.2 aidc=127.0.0.3; do
        $binary agent run --dir "${end%=*}-agent" --invite "${end%=*}.invite" --root "${end%=*}" \
            --bind "${end#*=}" --advertise "${end#*=}" 2>>"${end%=*}.log" &
        pids[${end%=*}]=$!
    done
    eventually both_online
}

binary=$old
mkdir -p hq/{done,large} aidc
head -c 5000000 /dev/urandom | split -b 500000 - hq/done/
head -c 300000000 /dev/urandom >hq/large/checkpoint
cat >wan.toml <<TOML
site = [{name = "hq"}, {name = "aidc"}]
link = [{name = "north", between = ["hq", "aidc"], capacity = "1Gbit/s", delay = "1ms"}]
TOML
start_broker
admin topology apply wan.toml >/dev/null
admin tenant create acme --out acme.context
admin controller register routers --url http://127.0.0.1:8080/ --secret-file routers.secret
for name in hq aidc; do admin agent invite $name --site $name --tenant acme --out $name.invite; done
start_agents
ended=$(tenant copy hq:/done aidc:/done --wait -q)
report=$(tenant report "$ended" --json | jq -c '[.path, .result]')
reservation=$(tenant reserve hq aidc --rate 10Mbit/s --for 1h --start "$(date -Is -d tomorrow)" -q)
running=$(tenant copy hq:/large aidc:/large --within 1h --max-rate 200Mbit/s -q)
eventually shows "$running" '.transferred_bytes > 120e6'
stop broker

binary=$new
start_broker
eventually grep -qi 'upgrade\|too old\|protocol' hq.log
stop hq aidc
start_agents
tenant wait "$running" --timeout 120s
diff -r hq/large aidc/large
[ "$(tenant report "$ended" --json | jq -c '[.path, .result]')" = "$report" ]
shows "$reservation" '.state == "scheduled"' >/dev/null
admin controller list --json | jq -e '.[0].name == "routers"' >/dev/null
tenant copy hq:/done aidc:/done --wait --json | jq -e '.files.unchanged == 10' >/dev/null
echo "What $released made opens whole."
