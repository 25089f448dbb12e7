# shellcheck shell=bash
# Gives a test cluster's nodes and login host a network, a name, a munge and a /var/spool of their own,
# and hides the store from them. The controller, `head`, routes between them. They share /home and the process list.

HOSTS=("${NODES[@]}" login)
HEAD_ADDRESS=10.9.0.1
SERVER=head:6820

address_of() {
    local index
    for index in "${!HOSTS[@]}"; do [[ ${HOSTS[index]} != "$1" ]] || echo "10.9.0.$((index + 2))"; done
}

# Runs in the cluster's folder, after slurm.conf is written.
write_host_files() {
    local host
    printf '%s\n' "127.0.0.1 localhost" "$HEAD_ADDRESS head" >hosts
    for host in "${HOSTS[@]}"; do echo "$(address_of "$host") $host" >>hosts; done
    sed -i 's/ NodeAddr=127.0.0.1//; s/^SlurmctldHost=.*/SlurmctldHost=head/' etc/slurm.conf
    printf '%s\n' "server = \"$SERVER\"" "listen = \"$HEAD_ADDRESS:${SERVER#*:}\"" >etc/sledger.toml
    cat >bin/start-server <<'END'
#!/bin/sh
exec setpriv --reuid slurm --regid slurm --clear-groups \
    setsid --fork sh -c 'echo $$ >/srv/log/server.pid; exec sledger serve' </dev/null >>/srv/log/server.log 2>&1
END
    chmod 755 bin/start-server
}

make_host() {
    local host=$1 root address
    root=$(<"$STATE/root")
    address=$(address_of "$host")
    # shellcheck disable=SC2016 # The inner shell expands them.
    in_namespaces setsid --fork unshare --net --mount --uts bash -ec '
        hostname "$0"
        for folder in run var/spool srv/lib; do mount -t tmpfs -o mode=755 none "$1/$folder"; done
        mkdir "$1/run/munge"
        echo $$ >"$1/srv/host-$0"
        exec sleep infinity' "$host" "$root" >>"$STATE/log/init.log" 2>&1
    wait_for "$host" test -s "$STATE/host-$host"
    in_namespaces ip -batch - <<END
link add to-$host type veth peer name uplink netns $(<"$STATE/host-$host")
address add $HEAD_ADDRESS peer $address dev to-$host
link set to-$host up
END
    HOST=$host in_namespaces ip -batch - <<END
link set lo up
address add $address peer $HEAD_ADDRESS dev uplink
link set uplink up
route add default via $HEAD_ADDRESS
END
    HOST=$host start_munge
}

make_hosts() {
    local host
    in_namespaces sysctl --quiet net.ipv4.ip_forward=1
    for host in "${HOSTS[@]}"; do make_host "$host"; done
    [[ $AUTH == munge ]] || HOST=login start_sackd
    inside start-server
    wait_for "sledger serve" in_namespaces bash -c ": </dev/tcp/$HEAD_ADDRESS/${SERVER#*:}"
}
