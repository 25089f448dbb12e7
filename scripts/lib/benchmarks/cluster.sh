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

# Senders that share one address would run out of ports, which a cluster's nodes do not.
share_one_address() { cluster exec sysctl --quiet net.ipv4.tcp_max_tw_buckets=0; }

# row FORMAT EXPRESSION...: awk's printf.
row() { awk "BEGIN { printf \"$1\\n\", $(IFS=, && echo "${*:2}") }"; }

# percentile FILE PERCENT
percentile() { sort -n "$1" | awk -v p="$2" '{ seen[NR] = $1 } END { print seen[int((NR * p + 99) / 100)] }'; }

# seconds TIMES COMMAND: the mean, inside the cluster.
seconds() {
    cluster exec bash -ec "began=\$EPOCHREALTIME; for n in \$(seq $1); do $2 >/dev/null; done
        echo \"(\$EPOCHREALTIME - \$began) / $1\""
}

sql() { cluster exec mariadb --no-defaults --host 127.0.0.1 --skip-column-names slurm_acct_db --execute "$1"; }

# copy_a_job COPIES SECONDS COMMAND: runs it as a job, and copies its rows in slurmdbd into the past, so far apart.
copy_a_job() {
    local table columns
    cluster as alice sbatch --quiet --wait --wrap "srun $3"
    wait_for slurmdbd cluster exec sh -c 'sacct -an -o State | grep -c COMPLETED | grep -x 3'
    for table in lab_job_table lab_step_table; do
        columns=$(sql "SHOW COLUMNS FROM $table" | cut -f1 |
            sed -E "s/^(job_db_inx|id_job)$/& + seq/; s/^time_(submit|eligible|start|end)$/& - $2 * seq/; t; s/^[a-z_]+$/\`&\`/" |
            paste -sd,)
        sql "INSERT INTO $table SELECT $columns FROM $table, seq_1_to_$1"
    done
    (($(cluster exec sacct -aXn -S 2020-01-01 -o JobID | wc -l) > $1)) || die "sacct does not list the copied jobs"
}
