#!/usr/bin/env bash
# Makes the guest's two links, runs the command, and ends the guest.
# Link N, for 0 and 1:   rxe_aN on aN, 10.77.N.1  <-- veth -->  10.77.N.2, bN under rxe_bN
trap '/run/busybox reboot -f' EXIT
set -e
ulimit -l unlimited
export TMPDIR=/dev/shm

# Soft-RoCE works only in the first network namespace, so both ends of a link are there. These rules send UDP between
# them over the link all the same, where it meets the same delay and faults as RoCE.
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
ip -batch - <<END
link set lo up
rule add pref 100 lookup local
rule del pref 0
END
for n in 0 1; do
    ip -batch - <<END
link add a$n mtu 4200 type veth peer name b$n mtu 4200
addr add 10.77.$n.1/24 dev a$n
addr add 10.77.$n.2/24 dev b$n
link set a$n up
link set b$n up
route add 10.77.$n.2 dev a$n table 10
route add 10.77.$n.1 dev b$n table 10
rule add pref 10 iif lo to 10.77.$n.0/24 ipproto udp lookup 10
END
    for device in a$n b$n; do
        # Received on one processor, or netem's delay reorders packets, which RoCE takes for loss.
        echo 1 >"/sys/class/net/$device/queues/rx-0/rps_cpus"
        rdma link add "rxe_$device" type rxe netdev "$device"
    done
done

set +e
mkfifo /run/output
ports=(/dev/vport?p1)
cat /run/output >"${ports[0]}" &
copier=$!
bash /run/job/command.sh </dev/null >/run/output 2>&1
echo $? >/run/job/status
# A daemon that was left running may hold the pipe open.
timeout 2 tail -s 0.05 --pid=$copier -f /dev/null
