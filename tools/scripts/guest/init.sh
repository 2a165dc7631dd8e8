#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: makes the host's files its root, under a RAM overlay.
set -e
/bin/busybox --install -s /bin
mkdir -p /host /ram /new /proc
mount -t proc proc /proc
for module in /modules/*; do insmod "$module"; done
p9=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $p9,ro,cache=loose host /host
mount -t tmpfs ram /ram
mkdir /ram/upper /ram/work
mount -t overlay -o lowerdir=/host,upperdir=/ram/upper,workdir=/ram/work root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir /new/run/job /new/run/out /new/dev/shm
mount -t tmpfs -o size=75% shm /new/dev/shm
mount -t 9p -o $p9 job /new/run/job
mount -t 9p -o $p9 out /new/run/out
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
cp /bin/busybox /new/run/busybox
exec switch_root /new /bin/bash /run/job/main.sh
