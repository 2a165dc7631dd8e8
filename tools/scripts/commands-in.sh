#!/usr/bin/env bash
# Prints the shell blocks under one heading of a docs page, so that a check can run what a reader would.
# usage: tools/scripts/commands-in.sh PAGE HEADING
set -euo pipefail
awk -v heading="$2" '
    /^```/ { fenced = !fenced; shell = fenced && $0 == "```sh"; next }
    !fenced && sub(/^#+ /, "") { here = $0 == heading }
    here && shell { print; found = 1 }
    END { if (!found) { print FILENAME " has no commands under " heading > "/dev/stderr"; exit 1 } }
' "$1"
