#!/usr/bin/env bash
# Boots systemd inside the guest, installs the package, and sets up its three services as the docs say.
set -euo pipefail
if [ -z "${SPANLEASE_GUEST:-}" ]; then
    echo "This changes the system; run it by tools/scripts/run-in-guest.sh" >&2
    exit 2
fi
checkout=$PWD

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { "$@" && return; } || { echo "Gave up waiting for: $*" && return 1; }
        sleep 0.5
    done
}

if [ "${1:-}" != booted ]; then
    rm -rf /lib/modules
    ln -s "$checkout/target/guest/kernel/lib/modules" /lib/modules
    # Of the host's own units, only the journal starts.
    rm -rf /etc/systemd/system/* /lib/systemd/system/*.wants /lib/systemd/system-generators /usr/sbin/policy-rc.d
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    unshare --pid --fork --mount-proc env -i container=guest /lib/systemd/systemd --unit=systemd-journald.service &
    eventually test -S /run/systemd/journal/stdout
    exec nsenter --target "$(xargs <"/proc/$!/task/$!/children")" --pid --mount --wd="$checkout" "$0" booted
fi

# follow PAGE HEADING
follow() {
    echo "== $1: $2"
    local commands
    commands=$("$checkout/tools/scripts/commands-in.sh" "$checkout/docs/$1" "$2")
    eval "$commands"
}

# says TEXT COMMAND...
says() {
    [[ $("${@:2}") == *"$1"* ]]
}

property() {
    systemctl show --value --property "$2" "spanlease-$1"
}

trap '[ $? = 0 ] || journalctl --no-pager --lines 60 --unit "spanlease-*"' EXIT
dpkg --install --no-triggers target/package/spanlease_*.deb
for part in broker agent router; do
    [ "$(property $part UnitFileState) $(property $part ActiveState)" = "disabled inactive" ]
done
cd "$(mktemp -d)"

follow how-to/monitor.md "Log in JSON"
follow how-to/install.md "Start the broker"
[ "$(stat -c "%U %a" /var/lib/spanlease-broker/secrets.key)" = "spanlease-broker 600" ]
cat >wan.toml <<END
site = [{ name = "hq" }, { name = "aidc" }]
[[link]]
name = "north"
between = ["hq", "aidc"]
capacity = "20Mbit/s"
delay = "1ms"
addresses = ["10.77.1.1", "10.77.1.2"]
END
spanlease topology apply wan.toml
spanlease tenant create acme
for site in hq aidc; do spanlease agent invite $site --site $site --tenant acme; done

# With this the agent starts only if its unit lets it use the devices.
echo 'transport = "rdma"' >>/etc/spanlease/agent.toml
follow how-to/install.md "Start an agent"
mkdir -p hq/samples
head -c 1M /dev/urandom >hq/samples/one
spanlease agent run --dir agent --invite hq.invite --root hq --ports 5000-5009 2>hq.log &
eventually curl -fsS http://127.0.0.1:7445/readyz
eventually grep 'is connected' hq.log
SPANLEASE_CONTEXT=acme.context spanlease copy hq:/samples aidc:/train --wait
cmp hq/samples/one /srv/spanlease/train/one
follow how-to/monitor.md "Check health"
curl -fsS http://127.0.0.1:7444/metrics | grep ^spanlease_agents
id=$(spanlease list --quiet)
follow how-to/monitor.md "Find a task in the logs" | grep -F "$id" | tail -n 1

grep -q '^CapEff:\s*0*$' "/proc/$(property agent MainPID)/status"
follow how-to/install.md "Allow an agent more"
grep -q '^CapEff:\s*0*3000$' "/proc/$(property agent MainPID)/status"

ip link add eth1 up type veth peer name eth2
ip link set eth2 up
ip address add 10.78.1.1/24 dev eth1
sed -i '/^#[^ ]/s/^#//; s/10.77.1.2/10.78.1.2/' /etc/spanlease/router.toml
modprobe -a nf_tables sch_htb
follow how-to/install.md "Start the Linux controller"
eventually says 'htb 5301:' tc qdisc show dev eth1
eventually nft list table inet spanlease1

echo "== an upgrade restarts what runs, and nothing else"
systemctl disable --now spanlease-router
before=$(property broker MainPID)
dpkg --install --no-triggers "$checkout"/target/package/spanlease_*.deb
[ "$(property broker MainPID)" != "$before" ]
[ "$(property router ActiveState)" = inactive ]
eventually curl -fsS http://127.0.0.1:7445/readyz
says "$id" spanlease list --quiet
[ "$(property broker NRestarts) $(property agent NRestarts)" = "0 0" ]

echo "== a killed broker comes back, and a misconfigured agent does not"
kill -KILL "$(property broker MainPID)"
eventually says 1 property broker NRestarts
eventually spanlease list
echo 'no-such-flag = 1' >>/etc/spanlease/agent.toml
systemctl restart spanlease-agent
eventually says failed property agent ActiveState
[ "$(property agent NRestarts)" = 0 ]

echo "== purging stops the broker cleanly, and keeps its data"
dpkg --purge --no-triggers spanlease
[ ! -e /var/lib/spanlease-broker/postgres/data/postmaster.pid ]
[ -e /var/lib/spanlease-broker/postgres/data/PG_VERSION ]
