# shellcheck shell=bash
# Writes a test cluster's folder, which is /srv inside the cluster. Each function runs in that folder.

USERS=(alice bob carol)
NODES=(node1 node2)

# write_folders ROOT
write_folders() {
    mkdir -p etc bin plugins home munge db gpu "${NODES[@]/#/spool/}"
    mkdir -m 1777 log tmp
    install -d -o "$(chroot "$1" id -u slurm)" -g "$(chroot "$1" id -g slurm)" state lib
    (umask 077 && head -c 128 /dev/urandom >munge/key)
    [[ $AUTH == munge ]] || install -m 600 -o "$(chroot "$1" id -u slurm)" munge/key etc/slurm.key
    echo "127.0.0.1 localhost head ${NODES[*]}" >hosts
}

# write_users ROOT: the root's own users, and ours from uid 5001 on.
write_users() {
    local user id=5001 ours
    ours="^($(IFS='|' && echo "${USERS[*]}")):|^[^:]*:[^:]*:500[1-9]:"
    grep -Ev "$ours" "$1/etc/passwd" >passwd
    grep -Ev "$ours" "$1/etc/group" >group
    for user in "${USERS[@]}"; do
        echo "$user:x:$id:$id::/home/$user:/bin/bash" >>passwd
        echo "$user:x:$id:" >>group
        install -d -o $id -g $id "home/$user"
        id=$((id + 1))
    done
}

# write_nodes ROOT: GPUs that are /dev/null, and no cgroups.
write_nodes() {
    local gpu
    for gpu in 0 1 2 3; do mknod "gpu/gpu$gpu" c 1 3; done
    cat >etc/gres.conf <<END
NodeName=node1 Name=gpu Type=a100 File=/srv/gpu/gpu[0-3]
NodeName=node2 Name=gpu Type=v100 File=/srv/gpu/gpu[0-1]
END
    # 22.05 has no "disabled". Naming v1 skips its detection, and none of our settings uses it.
    if [[ $(chroot "$1" slurmd -V) == *" 22."* ]]; then
        echo CgroupPlugin=cgroup/v1
    else
        echo CgroupPlugin=disabled
    fi >etc/cgroup.conf
}

base_settings() {
    cat <<END
ClusterName=lab
SlurmctldHost=head(127.0.0.1)
SlurmUser=slurm
AuthType=auth/$AUTH
CredType=cred/$AUTH
PluginDir=/srv/plugins:/usr/lib/$(uname -m)-linux-gnu/slurm-wlm
StateSaveLocation=/srv/state
SlurmdSpoolDir=/srv/spool/%n
SlurmctldPidFile=/srv/log/slurmctld.pid
SlurmdPidFile=/srv/log/slurmd-%n.pid
SlurmctldLogFile=/srv/log/slurmctld.log
SlurmdLogFile=/srv/log/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/linux
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
MessageTimeout=30
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=16 RealMemory=32000 Gres=gpu:a100:4
NodeName=node2 NodeAddr=127.0.0.1 Port=17002 CPUs=16 RealMemory=32000 Gres=gpu:v100:2
PartitionName=cpu Nodes=node[1-2] Default=YES MaxTime=2-00:00:00
PartitionName=gpu Nodes=node[1-2] MaxTime=INFINITE
END
}

# write_slurm_conf LINE...: the base settings and then these. A line replaces an earlier one with
# the same key, or for the same node or partition.
write_slurm_conf() {
    { base_settings && printf '%s\n' "$@"; } | tac |
        awk -F= '{ key = $1 } /^(Node|Partition)Name=/ { key = $0; sub(/ .*/, "", key) } !seen[key]++' |
        tac >etc/slurm.conf
}

accounting_settings() {
    cat <<END
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:v100
AccountingStorageEnforce=associations,qos,limits
AccountingStoreFlags=job_comment
END
}

write_slurmdbd_conf() {
    cat >etc/slurmdbd.conf <<END
AuthType=auth/$AUTH
DbdHost=head
SlurmUser=slurm
LogFile=/srv/log/slurmdbd.log
PidFile=/srv/log/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=3306
StorageUser=root
END
    chown --reference=state etc/slurmdbd.conf
    chmod 600 etc/slurmdbd.conf
}
