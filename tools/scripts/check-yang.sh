#!/usr/bin/env bash
# Checks the RESTCONF driver's payloads with yanglint, against the modules that tools/scripts/yang-modules.txt pins.
# YANG_DIR names a directory that holds them. Without it they are downloaded into target/yang, from YANG_URL if set.
set -euo pipefail
given=${YANG_DIR:+$(realpath "$YANG_DIR")}
cd "$(dirname "$0")/../.."
url=${YANG_URL:-https://raw.githubusercontent.com/YangModels/yang/6795d9c680bc77fe706b3be9557d8adf12901dcc}
export YANG_DIR=${given:-$PWD/target/yang}

while read -r sum path; do
    file=$YANG_DIR/${path##*/}
    if [ -z "$given" ] && ! sha256sum --check --status <<<"$sum  $file" 2>/dev/null; then
        echo "Downloading into target/yang: ${path##*/}"
        curl -fsSL --create-dirs -o "$file" "$url/$path"
    fi
    sha256sum --check --quiet <<<"$sum  $file"
done <tools/scripts/yang-modules.txt

status=0
report=$(cargo test --workspace --locked --lib restconf::yanglint -- --ignored --nocapture) || status=$?
grep -Ev '^$|running 0 tests|ok\. 0 passed' <<<"$report"
# A filter that matches no test would pass too.
[ "$status" = 0 ] && grep -q 'ok\. 1 passed' <<<"$report"
