#!/usr/bin/env bash
# Runs each fuzz target under libFuzzer, one at a time. The corpus, logs and any failing input stay in target/fuzz.
# usage: tools/scripts/fuzz.sh SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=$1
shift
[ $# -gt 0 ] || set -- wire encodings notifications bfd journals units files
out=target/fuzz
host=$(rustc --print host-tuple)

# The flags of `cargo fuzz build --sanitizer none`: the parsers are safe Rust, and so the stable compiler will do.
flags=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
cp Cargo.lock tools/fuzz/Cargo.lock
RUSTFLAGS="${flags[*]}" cargo build --manifest-path tools/fuzz/Cargo.toml --examples --target "$host" --target-dir "$out"

# A whole file of each kind to start from, after the letter by which the target knows the kind.
seed() {
    mkdir -p "$out/corpus/files"
    printf '%s%s\n' "$1" "$2" >"$out/corpus/files/$1"
}
seed t "$(cat src/demo/wan.toml)"
seed g '{"directed": true, "nodes": [{"id": 0, "name": "Köln", "lat": 51, "lon": 7}, {"id": "b", "lat": 1, "lng": 2}],
"edges": [{"source": 0, "target": "b", "capacity_gbps": 1}, {"source": "b", "target": 0, "bw": "1GB/s", "delay": "2ms"}]}'
seed o '{"multigraph": true, "nodes": [{"id": 0, "pos": [7, 51]}, {"id": 1, "pos": [2, 1]}], "links": [
{"source": 0, "target": 1}, {"source": 0, "target": 1, "bw": 9, "latency": 3}, {"source": 1, "target": 0, "dist": 8}]}'
seed s '{"id": "r1", "from": "a", "to": "b", "size_bytes": 5e11, "arrive_s": 0, "deadline_s": 600.5}'
seed c '{"version": 1, "url": "https://[::1]:7443/", "pin": null, "token": "t"}'
seed l $'/logs/**/*.{txt,gz}\n[a-c]?\\*/\n# note\nlogs/a/b.txt'

mkdir -p "$out/corpus/encodings"
for sample in transfer-agent/codec/samples/*; do
    { printf l && cat "$sample"; } >"$out/corpus/encodings/${sample##*/}"
    # The header or the pickle alone, which no checksum or length guards.
    { printf l && tail -c "+$([[ $sample = *.pt ]] && echo 65 || echo 9)" "$sample"; } >"$out/corpus/encodings/${sample##*/}.part"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0
for target in "$@"; do
    mkdir -p "$out/corpus/$target"
    echo "Fuzzing $target for $seconds s"
    if ! TMPDIR=$scratch "$out/$host/debug/examples/$target" "$out/corpus/$target" -max_total_time="$seconds" \
        -dict=tools/fuzz/words.dict -max_len="$([ "$target" = encodings ] && echo 16384 || echo 2048)" -timeout="${FUZZ_TIMEOUT:-10}" -malloc_limit_mb=64 -rss_limit_mb=1024 \
        -artifact_prefix="$out/$target-" 2>"$out/$target.log"; then
        grep -v '^#' "$out/$target.log" | tail -n 30
        status=1
    else
        grep DONE "$out/$target.log"
    fi
done
exit "$status"
