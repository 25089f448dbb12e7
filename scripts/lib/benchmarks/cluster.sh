# shellcheck shell=bash
# For the benchmarks that need a private Slurm. scripts/bench runs them in their working folder.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

NAME=bench-$$
trap 'cluster stop' EXIT

cluster() { "$CHECKOUT/scripts/cluster" "$1" "$NAME" "${@:2}"; }

# start OPTION...: quietly, and with the plugins unless an option names another --dist.
start() { cluster start --dist "$DIST" "$@" 2>start.log || die "$(<start.log)"; }

# put FILE: onto the cluster's PATH.
put() { cluster exec install /dev/stdin "/srv/bin/${1##*/}" <"$1"; }

# row FORMAT EXPRESSION...: awk's printf.
row() { awk "BEGIN { printf \"$1\\n\", $(IFS=, && echo "${*:2}") }"; }

# percentile FILE PERCENT
percentile() { sort -n "$1" | awk -v p="$2" '{ seen[NR] = $1 } END { print seen[int((NR * p + 99) / 100)] }'; }
