#!/usr/bin/env bash
# Rewrites spanlease.types from the OpenAPI document. With --check it changes nothing, and fails if the file is stale.
# usage: python/generate-types.sh [--check]
set -euo pipefail
cd "$(dirname "$0")/.."
tools=target/tools/python/bin
types=python/src/spanlease/types.py
header='"""The bodies of the REST API. Generated from openapi/spanlease.json by python/generate-types.sh: do not edit."""'

fresh=$("$tools/datamodel-codegen" --input openapi/spanlease.json --input-file-type openapi \
    --output-model-type typing.TypedDict --target-python-version 3.10 --no-use-closed-typed-dict \
    --enum-field-as-literal all --strict-nullable --custom-file-header "$header" \
    --use-schema-description --use-field-description --use-single-line-docstring --formatters builtin |
    "$tools/ruff" check --quiet --fix-only --select I --stdin-filename "$types" |
    "$tools/ruff" format --stdin-filename "$types")

if [ "${1:-}" != --check ]; then
    printf '%s\n' "$fresh" >"$types"
elif ! diff -u "$types" - <<<"$fresh"; then
    echo "$types is stale: run python/generate-types.sh" >&2
    exit 1
fi
