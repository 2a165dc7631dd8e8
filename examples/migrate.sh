#!/bin/sh
# Moves a directory of samples by a deadline. Run again, it sends only what is new or has changed.
set -eu
if [ $# != 3 ]; then
    echo "usage: $0 hq:/samples aidc:/train 3h" >&2
    exit 2
fi

# This returns once the deadline is promised. If it cannot be, it says what would fit, and exits with 7.
id=$(spanlease copy "$1" "$2" --within "$3" -q)
spanlease wait "$id"
