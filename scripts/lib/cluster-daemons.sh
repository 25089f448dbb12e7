# shellcheck shell=bash
# Enters a test cluster's namespaces and starts its daemons. $STATE is the cluster's folder.

# Runs one of the host's programs in the cluster's namespaces, with none of the caller's environment.
# Where the cluster has several hosts, $HOST says which. Without --root, nsenter would leave a chroot.
in_namespaces() {
    local further=() host=$STATE/host-${HOST:-head}
    [[ ! -s $host ]] || further=(nsenter --target "$(<"$host")" --net --mount --uts --root --wd)
    nsenter --target "$(<"$STATE/pid")" --net --mount --uts --pid --ipc --root --wd "${further[@]}" \
        env -i PATH=/srv/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 TZ=UTC "$@"
}

inside() { in_namespaces chroot "$(<"$STATE/root")" "$@"; }

is_listening() { in_namespaces bash -c ": </dev/tcp/127.0.0.1/$1"; }

start_munge() {
    [[ $AUTH == munge ]] || return 0
    inside munged --force --key-file=/srv/munge/key --seed-file=/srv/munge/seed --log-file=/srv/log/munged.log
}

start_sackd() {
    inside setsid --fork sh -c 'echo $$ >/srv/log/sackd.pid; exec sackd -D -f /etc/slurm/slurm.conf' >"$STATE/log/sackd.log" 2>&1
    wait_for sackd inside test -S /run/slurm/sack.socket
}

# The host's MariaDB serves every Slurm release. Its data need not outlive a crash.
start_database() {
    local srv options
    srv=$(realpath "$(<"$STATE/root")/srv")
    options=(--no-defaults --user=root --datadir="$srv/db" --tmpdir="$srv/tmp" --character-set-server=utf8mb4
        --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0 --debug-no-sync)
    in_namespaces mariadb-install-db "${options[@]}" --skip-test-db --force >"$STATE/log/mariadb.log" 2>&1
    in_namespaces setsid --fork mariadbd "${options[@]}" --socket=socket --bind-address=127.0.0.1 \
        --skip-grant-tables >>"$STATE/log/mariadb.log" 2>&1
    wait_for MariaDB is_listening 3306
}

start_accounting() {
    start_database
    # With auth/slurm it keeps a socket there.
    inside install -d -o slurm /run/slurmdbd
    inside env MARIADB_TLS_DISABLE_PEER_VERIFICATION=1 slurmdbd
    wait_for slurmdbd is_listening 6819
    inside sh -e >"$STATE/log/sacctmgr.log" 2>&1 <<END
sacctmgr -i add cluster lab
sacctmgr -i add qos high,overcap
sacctmgr -i add account vision,genomics,overcap
sacctmgr -i add user alice,bob account=vision,overcap defaultaccount=vision qos=normal,high,overcap
sacctmgr -i add user carol account=genomics,overcap defaultaccount=genomics qos=normal,overcap
END
}

start_slurm() {
    local node
    inside slurmctld
    wait_for slurmctld is_listening 6817
    for node in "${NODES[@]}"; do HOST=$node inside slurmd -N "$node"; done
    wait_for "the nodes" nodes_are_idle
}

nodes_are_idle() {
    [[ $(inside sinfo --noheader --Node --nodes "$(IFS=, && echo "${NODES[*]}")" --format=%t | sort -u) == idle ]]
}
