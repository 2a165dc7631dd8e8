#!/usr/bin/env bash
# Installs what a make target needs, and says what it installs. Off Debian and Ubuntu it names what is missing.
# usage: tools/scripts/install-tools.sh run|test|yang|carriers|image|upgrade|api|wheel|python|limits|fuzz|package|deploy|scenarios|bench|bench-broker|bench-datasets|bench-line-rate|bench-live|bench-savings|bench-trees|bench-rdma|bench-load|bench-promises|soak
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/target/tools
PATH=$tools/bin:$PATH:/usr/sbin:/sbin
missing=()

# need PACKAGE COMMAND...: the package is missing unless the command succeeds.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

has_postgres() {
    command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' || compgen -G '/usr/pgsql-*/bin/initdb'
}

has_libclang() {
    compgen -G '/usr/lib/llvm-*/lib/libclang-[0-9]*.so*' && compgen -G '/usr/lib/llvm-*/lib/clang/*/include/stddef.h'
}

has_static_busybox() {
    command -v busybox && ! ldd "$(command -v busybox)"
}

has_chromium() {
    [ -n "${CHROMIUM:-}" ] || command -v chromium-headless-shell ||
        command -v chromium || command -v chromium-browser || command -v google-chrome
}

has_firefox() {
    [ -n "${FIREFOX:-}" ] || firefox-esr --version || firefox --version
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# from_conda_forge DIRECTORY ALTERNATIVE PACKAGE...: ALTERNATIVE says what to do without micromamba.
from_conda_forge() {
    if ! command -v micromamba >/dev/null; then
        echo "Please $2, or put micromamba on PATH so that it can be installed from conda-forge" >&2
        exit 1
    fi
    echo "Installing into target/tools/$1 from conda-forge: ${*:3}"
    micromamba create -y -q -p "$tools/$1" -c conda-forge "${@:3}"
}

# unpack DIRECTORY PACKAGE...: for a server, which installing its package would start.
unpack() {
    echo "Unpacking into target/tools/$1 with apt-get: ${*:2}"
    mkdir -p "$tools/$1" "$tools/bin"
    (cd "$tools/$1" && apt-get -qq -o APT::Sandbox::User=root download "${@:2}")
    for deb in "$tools/$1"/*.deb; do dpkg-deb -x "$deb" "$tools/$1" && rm "$deb"; done
}

if ! command -v cargo >/dev/null; then
    echo "Rust 1.95 or later is missing; see https://rustup.rs" >&2
    exit 1
fi
need build-essential command -v cc
need postgresql has_postgres
case $1 in
test)
    need acl command -v setfacl
    need attr command -v setfattr
    need b3sum command -v b3sum
    need bird2 command -v bird
    need ca-certificates test -d /etc/ssl/certs
    # Only Debian packages the shell, in which the browser tests are much quicker.
    if grep -qsx ID=debian /etc/os-release; then
        need chromium-headless-shell has_chromium
        need firefox-esr has_firefox
    else
        need chromium has_chromium
    fi
    need curl command -v curl
    need diffutils command -v diff
    need e2fsprogs command -v mkfs.ext4
    need iputils-ping command -v ping
    need jq command -v jq
    need mount command -v umount
    need nftables command -v nft
    need npm command -v npm
    need openssl command -v openssl
    need pgbouncer command -v pgbouncer
    need python3-venv python3 -c 'import ensurepip'
    need shellcheck command -v shellcheck
    need tcpdump command -v tcpdump
    need util-linux command -v prlimit
    ;;
api | limits)
    need iproute2 command -v ip
    need python3-venv python3 -c 'import ensurepip'
    need util-linux command -v prlimit
    ;;
wheel)
    need python3-venv python3 -c 'import ensurepip'
    ;;
python)
    need iproute2 command -v ip
    need python3-venv python3 -c 'import ensurepip'
    # Slurm and MUNGE are unpacked below, and these are their libraries.
    for library in libhwloc15:libhwloc.so.15 libmunge2:libmunge.so.2 libnuma1:libnuma.so.1; do
        need "${library%:*}" compgen -G "/usr/lib/*/${library#*:}"
    done
    ;;
fuzz)
    need g++ command -v c++
    ;;
yang)
    need ca-certificates test -d /etc/ssl/certs
    need curl command -v curl
    need libyang2-tools command -v yanglint
    ;;
carriers)
    need ca-certificates test -d /etc/ssl/certs
    need curl command -v curl
    need libxml2-utils command -v xmllint
    need npm command -v npm
    ;;
upgrade)
    need git command -v git
    need iproute2 command -v ip
    need jq command -v jq
    ;;
image)
    need runc command -v runc
    need curl command -v curl
    need debootstrap command -v debootstrap
    need iproute2 command -v ip
    need jq command -v jq
    need podman command -v podman
    ;;
package)
    need curl command -v curl
    need debhelper command -v dh
    need git command -v git
    need jq command -v jq
    need lintian command -v lintian
    need nftables command -v nft
    need systemd command -v systemd-analyze
    ;;
deploy)
    need ca-certificates test -d /etc/ssl/certs
    need curl command -v curl
    need iproute2 command -v ip
    need npm command -v npm
    need openssl command -v openssl
    need python3 command -v python3
    ;;
scenarios | bench-live)
    need ca-certificates test -d /etc/ssl/certs
    need curl command -v curl
    need diffutils command -v diff
    need nftables command -v nft
    need python3 command -v python3
    ;;
bench-broker | bench-trees)
    need python3-venv python3 -c 'import ensurepip'
    ;;
bench-datasets)
    need diffutils command -v diff
    need e2fsprogs command -v mkfs.ext4
    need openssh-server command -v sshd
    need python3 command -v python3
    need rsync command -v rsync
    need util-linux command -v prlimit
    ;;
bench-savings)
    need diffutils command -v diff
    need iproute2 command -v ip
    need openssh-server command -v sshd
    need procps command -v sysctl
    need python3 command -v python3
    need rsync command -v rsync
    need xdelta3 command -v xdelta3
    need zstd command -v zstd
    ;;
bench-promises)
    need haproxy command -v haproxy
    need python3-venv python3 -c 'import ensurepip'
    ;;
bench-load)
    need haproxy command -v haproxy
    need python3 command -v python3
    need wrk command -v wrk
    ;;
soak)
    need haproxy command -v haproxy
    need libfaketime compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1'
    need python3 command -v python3
    ;;
bench-rdma)
    need nftables command -v nft
    need perftest command -v ib_write_bw
    need python3 command -v python3
    ;;
bench | bench-line-rate)
    need curl command -v curl
    need nftables command -v nft
    need openssh-server command -v sshd
    need openssl command -v openssl
    need python3 command -v python3
    need rsync command -v rsync
    ;;
esac
if [ "$1" = scenarios ]; then
    need fuse3 command -v fusermount3
    need python3-venv python3 -c 'import ensurepip'
fi
if [ "$1" = bench-line-rate ]; then
    need globus-gass-copy-progs command -v globus-url-copy
    need globus-gridftp-server-progs command -v globus-gridftp-server
fi
case $1 in
test | scenarios | bench | bench-datasets | bench-line-rate | bench-live)
    need iproute2 command -v ip
    need procps command -v sysctl
    ;;
esac
# To build the cargo feature rdma, and to run the guest.
case $1 in
test | package | bench-rdma)
    need busybox-static has_static_busybox
    need cmake command -v cmake
    need cpio command -v cpio
    need ibverbs-providers test -e /etc/libibverbs.d/rxe.driver
    need iproute2 command -v rdma
    need kmod command -v depmod
    need libclang-dev has_libclang
    ;;
esac

if [ ${#missing[@]} -gt 0 ]; then
    if ! command -v apt-get >/dev/null; then
        echo "Please install your system's equivalent of these Debian packages: ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing with apt-get: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

if [ "$1" = test ] || [ "$1" = wheel ]; then
    if ! cmp -s tools/scripts/requirements.txt "$tools/python/requirements.txt"; then
        echo "Installing into target/tools/python: $(xargs <tools/scripts/requirements.txt)"
        python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install -q --no-compile -r tools/scripts/requirements.txt
        cp tools/scripts/requirements.txt "$tools/python/"
    fi
fi

if [ "$1" = test ]; then
    if ! cargo fmt --version >/dev/null 2>&1 || ! cargo clippy --version >/dev/null 2>&1; then
        echo "Installing with rustup: rustfmt clippy"
        rustup component add rustfmt clippy
    fi
    # Debian 12's Node is too old for Playwright.
    if [ "$(node -p 'parseInt(process.versions.node)')" -lt 20 ]; then
        from_conda_forge node "put Node 20 or later on PATH" 'nodejs>=20'
        mkdir -p "$tools/bin"
        ln -sf "$tools"/node/bin/{node,npm} "$tools/bin/"
        hash -r
    fi
    # Ubuntu packages Firefox only as a snap.
    if ! has_firefox >/dev/null 2>&1; then
        from_conda_forge firefox "put firefox on PATH" firefox
        mkdir -p "$tools/bin"
        ln -sf "$tools/firefox/bin/firefox" "$tools/bin/"
    fi
    if ! command -v nginx >/dev/null; then
        if ! command -v apt-get >/dev/null; then
            echo "Please put nginx on PATH" >&2
            exit 1
        fi
        as_root apt-get update -qq
        # Before nginx 1.22, the program is in nginx-light.
        unpack nginx nginx nginx-light
        ln -sf "$tools/nginx/usr/sbin/nginx" "$tools/bin/"
    fi
    if ! cmp -s portal/package-lock.json portal/node_modules/installed-lock.json; then
        echo "Installing into portal/node_modules with npm: the portal's linters and test tools"
        npm --prefix portal ci
        cp portal/package-lock.json portal/node_modules/installed-lock.json
    fi
fi

if [ "$1" = test ] || [ "$1" = bench-line-rate ]; then
    if [ ! -x "$tools/bin/weed" ]; then
        if ! command -v weed >/dev/null; then
            if ! command -v micromamba >/dev/null; then
                echo "Please put SeaweedFS's weed on PATH, or micromamba so that it can be installed from conda-forge" >&2
                exit 1
            fi
            echo "Installing into target/tools from conda-forge: seaweedfs"
            micromamba create -y -q -p "$tools/s3" -c conda-forge seaweedfs
        fi
        mkdir -p "$tools/bin"
        ln -sf "$(command -v weed || echo "$tools/s3/bin/weed")" "$tools/bin/weed"
    fi
fi

if [ "$1" = deploy ]; then
    if [ ! -x "$tools/deploy/bin/kube-apiserver" ]; then
        from_conda_forge deploy "put helm, kubectl, kube-apiserver and etcd in target/tools/deploy/bin" \
            etcd kubernetes-client kubernetes-helm kubernetes-server
    fi
    if [ ! -x "$tools/dockerfile/node_modules/.bin/dockerfile-utils" ]; then
        echo "Installing into target/tools/dockerfile with npm: dockerfile-utils"
        npm install --silent --ignore-scripts --prefix "$tools/dockerfile" dockerfile-utils@0.16.3
    fi
    if ! command -v promtool >/dev/null || ! command -v prometheus >/dev/null; then
        mapfile -t packages < <(apt-cache show prometheus promtool 2>/dev/null | sed -n 's/^Package: //p' | sort -u)
        if [ ${#packages[@]} = 0 ]; then
            echo "Please put prometheus and promtool on PATH, or run apt-get update so that they can be fetched" >&2
            exit 1
        fi
        unpack prometheus "${packages[@]}"
        ln -sf "$tools"/prometheus/usr/bin/{prometheus,promtool} "$tools/bin/"
    fi
fi

if [ "$1" = carriers ] && [ ! -x "$tools/prism/node_modules/.bin/prism" ]; then
    echo "Installing into target/tools/prism with npm: @stoplight/prism-cli"
    npm install --silent --ignore-scripts --prefix "$tools/prism" @stoplight/prism-cli@5.14.2
fi

if [ "$1" = api ] && ! cmp -s tools/checks/api/requirements.txt "$tools/api/requirements.txt"; then
    echo "Installing into target/tools/api: $(xargs <tools/checks/api/requirements.txt)"
    python3 -m venv "$tools/api"
    "$tools/api/bin/pip" install -q -r tools/checks/api/requirements.txt
    cp tools/checks/api/requirements.txt "$tools/api/"
fi

if [ "$1" = python ]; then
    if [ ! -x "$tools/slurm/usr/sbin/slurmctld" ]; then
        if ! command -v apt-get >/dev/null; then
            echo "Please unpack Debian's packages of Slurm and MUNGE into target/tools/slurm" >&2
            exit 1
        fi
        as_root apt-get update -qq
        unpack slurm munge slurm-client slurm-wlm-basic-plugins slurmctld slurmd
        # Debian 12 gives the servers their usual names only when it installs them.
        for server in "$tools"/slurm/usr/sbin/slurm{ctld,d,stepd}; do [ -e "$server" ] || ln -sf "$server-wlm" "$server"; done
    fi
    if ! cmp -s tools/checks/python/requirements.txt "$tools/airflow/requirements.txt"; then
        echo "Installing into target/tools/airflow: $(xargs <tools/checks/python/requirements.txt)"
        python3 -m venv "$tools/airflow"
        "$tools/airflow/bin/pip" install -q -r tools/checks/python/requirements.txt
        cp tools/checks/python/requirements.txt "$tools/airflow/"
    fi
fi

if [ "$1" = bench-broker ] && ! "$tools/solver/bin/python" -c 'import scipy' 2>/dev/null; then
    echo "Installing into target/tools/solver: scipy"
    python3 -m venv "$tools/solver"
    "$tools/solver/bin/pip" install -q scipy
fi

if [ "$1" = bench-trees ] && ! "$tools/torrent/bin/python" -c 'import libtorrent' 2>/dev/null; then
    echo "Installing into target/tools/torrent: libtorrent"
    python3 -m venv "$tools/torrent"
    "$tools/torrent/bin/pip" install -q libtorrent
fi

if [ "$1" = scenarios ] && ! "$tools/s3-clients/bin/python" -c 'import boto3, pyarrow, s3fs, webdataset' 2>/dev/null; then
    echo "Installing into target/tools/s3-clients: aiobotocore boto3 pyarrow s3fs webdataset"
    python3 -m venv "$tools/s3-clients"
    "$tools/s3-clients/bin/pip" install -q aiobotocore boto3 pyarrow 's3fs>=2025' webdataset
fi

if [ "$1" = bench-promises ] && ! "$tools/sockets/bin/python" -c 'import websockets' 2>/dev/null; then
    echo "Installing into target/tools/sockets: websockets"
    python3 -m venv "$tools/sockets"
    "$tools/sockets/bin/pip" install -q 'websockets>=15'
fi

if [ "$1" = bench ]; then
    if ! command -v qcp >/dev/null; then
        echo "Installing into target/tools: qcp"
        cargo install qcp --version 0.9.1 --root "$tools"
    fi
fi

if [ "$1" = bench-live ] || [ "$1" = bench-savings ] || [ "$1" = scenarios ] || [ "$1" = python ]; then
    clients=(aiohttp fsspec numpy safetensors transformers webdataset)
    present='import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))'
    if ! "$tools/torch/bin/python" -c "$present" torch "${clients[@]}" 2>/dev/null; then
        from_conda_forge torch "make a virtual environment in target/tools/torch with torch ${clients[*]}" \
            python=3.12 pytorch-cpu 'transformers>=5,<6' pip "${clients[@]}"
    fi
    if [ "$1" = bench-savings ] && ! "$tools/torch/bin/python" -c "$present" zipnn; then
        echo "Installing into target/tools/torch: zipnn"
        "$tools/torch/bin/python" -m pip install -q zipnn
    fi
fi

if [ "$1" = bench ] || [ "$1" = bench-line-rate ] || [ "$1" = bench-live ] || [ "$1" = scenarios ]; then
    # Debian's rclone is too old to download one file over several streams in place.
    if ! rclone help flags 2>/dev/null | grep -- --inplace >/dev/null; then
        from_conda_forge conda "put rclone 1.63 or later on PATH" rclone
        mkdir -p "$tools/bin"
        ln -sf "$tools/conda/bin/rclone" "$tools/bin/rclone"
    fi
fi

# The scenarios' hosts reach nothing but each other, so the model has to be here first.
if [ "$1" = scenarios ] && [ ! -e "$tools/distilgpt2/complete" ]; then
    echo "Downloading into target/tools/distilgpt2 from Hugging Face: distilbert/distilgpt2"
    "$tools/torch/bin/python" - "$tools/distilgpt2" <<'PYTHON'
import sys, huggingface_hub
files = ["config.json", "generation_config.json", "merges.txt", "model.safetensors", "tokenizer*.json", "vocab.json"]
huggingface_hub.snapshot_download("distilbert/distilgpt2", local_dir=sys.argv[1], allow_patterns=files)
PYTHON
    touch "$tools/distilgpt2/complete"
fi
