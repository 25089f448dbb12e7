# shellcheck shell=bash
# Loads whose use of storage is known, for `scripts/vm --nfs`, one at a time. It leaves jobs.json and stalled.json.

SERVER=10.9.9.9
as_alice() { setpriv --reuid alice --regid alice --init-groups env --chdir /home/alice HOME=/home/alice "$@"; }
submit() { as_alice sbatch --parsable --output /dev/null --job-name "$1" "${@:3}" --wrap "$2"; }
queue_is_empty() { [[ -z $(squeue --noheader) ]] && ! pgrep slurmstepd; }
uncache() { dd if="$1" iflag=nocache count=0 status=none; }

run() {
    sync
    as_alice srun --quiet --job-name "$1" sh -c "$2" 2>/dev/null
}

# file_loads KIND FOLDER: 32 MiB in blocks of 64 KiB.
file_loads() {
    run "direct.$1" "dd if=/dev/zero of=$2/direct bs=64k count=512 oflag=direct; dd if=$2/direct of=/dev/null bs=64k iflag=direct"
    run "buffered.$1" "dd if=/dev/zero of=$2/buffered bs=4k count=8192 conv=fsync"
    uncache "$2/buffered"
    run "cold.$1" "dd if=$2/buffered of=/dev/null bs=4k"
    run "cached.$1" "dd if=$2/buffered of=/dev/null bs=4k"
}

start_nfs() {
    ip address add $SERVER/32 dev lo
    mount --mkdir -t tmpfs -o mode=1777 tmpfs /export
    mount -t nfsd nfsd /proc/fs/nfsd
    exportfs -o rw,fsid=0,no_subtree_check $SERVER:/export
    rpc.mountd --no-nfs-version 3
    rpc.nfsd --no-nfs-version 3 --grace-time 10 2
    echo Y >/proc/fs/nfsd/v4_end_grace
    mount --mkdir -t nfs4 -o rsize=65536,wsize=65536,actimeo=600 $SERVER:/ /nfs
    mount --mkdir --bind /nfs /nfs-again
    touch /nfs/ready
}

# As Slurm does itself from 25.05 on, with EnableExtraControllers=io. Another process uses the disk meanwhile.
with_io_controller() {
    local job step group=/sys/fs/cgroup level
    job=$(submit direct.cgroup 'touch waiting; until [ -e go ]; do sleep 0.2; done
        dd if=/dev/zero of=own bs=64k count=512 oflag=direct; dd if=own of=/dev/null bs=64k iflag=direct')
    wait_until test -e /home/alice/waiting
    step=$(find $group -type d -name step_batch -printf '%P\n')
    for level in '' ${step//\// }; do
        group+=/$level
        echo +io >"$group/cgroup.subtree_control"
    done
    touch /home/alice/go
    dd if=/dev/zero of=/noise bs=16k count=1024 oflag=direct status=none
    wait_until sh -c "! squeue --noheader --jobs $job | grep ."
}

# A stand-in: the job's writes stay in the cache, and it says itself that a Lustre server got them.
on_lustre() {
    local stats=/proc/fs/lustre/osc/scratch-OST0000-osc-ffff/stats
    mount -t tmpfs none /proc/fs
    install -D -m 666 <(echo 'write_bytes 10 samples [bytes] 4096 4096 40960 167772160') $stats
    run lustre "dd if=/dev/zero of=lustre bs=1M count=32
        echo 'write_bytes 18 samples [bytes] 4096 4194304 $((40960 + (32 << 20))) 1' >$stats"
    umount /proc/fs
}

# Under emulation samples are too dear to count threads by, so this waits in a way that the kernel counts.
slow_loads() {
    local outage
    head -c 1M /dev/zero >/export/unread
    outage=$(submit outage 'exec 3</nfs/unread; touch opened; until [ -e down ]; do sleep 0.2; done; cat <&3')
    submit bystander 'sleep 15'
    wait_until test -e /home/alice/opened
    ip address del $SERVER/32 dev lo
    touch /home/alice/down
    date +%FT%T >outage
    fallocate --length 256M /swap && chmod 600 /swap && mkswap --quiet /swap && swapon /swap
    submit swapping 'load thrash 200 15' --mem 100M
    sleep 22
    scancel "$outage"
    ip address add $SERVER/32 dev lo
    wait_until queue_is_empty
}

start_nfs
# The kernel joins buffered calls into requests of up to this size, as it does for the NFS mount.
echo 64 >/sys/block/nvme0n1/queue/max_sectors_kb
run warm-up 'dd if=/dev/zero of=/dev/null count=1; head -c 1 /dev/zero | wc -c'
file_loads disk /home/alice
file_loads nfs /nfs
run piped 'head -c 32M /dev/zero | wc -c'
run shared 'dd if=/dev/zero of=mine bs=64k count=512 oflag=direct; touch mine.done; until [ -e noise.done ]; do sleep 0.2; done' &
wait_until test -e /home/alice/mine.done
dd if=/dev/zero of=/noise bs=16k count=1024 oflag=direct status=none
touch /home/alice/noise.done
wait
on_lustre
with_io_controller
slow_loads
sledger jobs -o all --format json >jobs.json
sledger jobs --stalled -S "$(<outage)" --format json >stalled.json
sledger roofline --no-plot --format json >roofline.json
