#!/bin/bash
# Every way in which Slurm ends a run, as three users. Runs as root in a test cluster with accounting.

# shellcheck disable=SC2016 # The jobs expand their own variables.
set -euo pipefail

as() {
    local user=$1
    shift
    setpriv --reuid "$user" --regid "$user" --init-groups env --chdir "/home/$user" "$@" </dev/null
}
submit() { as "$1" sbatch --parsable --job-name "${@:2}"; }
await() { until [[ $(squeue --noheader --states all --jobs "$1" --format %T) == "$2" ]]; do sleep 0.5; done; }

submit alice timeout --nodelist node1 --time 1 --wrap 'sleep 600'
submit alice plain --cpus-per-task 2 --mem 1500M --time 10 --wrap 'sleep 1'
submit bob array --array 1-4 --wrap 'sleep 1; exit $((SLURM_ARRAY_TASK_ID == 3))'
submit bob array_stride --array 0-8:4%1 --mem-per-cpu 1G --wrap true
submit carol het --ntasks 1 --mem 1G : --ntasks 2 --partition gpu --gres gpu:1 --wrap 'srun --het-group 0,1 sleep 1'
submit carol steps --nodes 2 --ntasks-per-node 2 --time 1-0 --wrap 'srun true; srun --ntasks 1 false; true'
submit bob segv --wrap 'kill -SEGV $$'
failing=$(submit bob fail --wrap 'exit 3')
submit bob never --dependency "afterok:$failing" --kill-on-invalid-dep yes --wrap true
begins_later=$(submit alice begins_later --begin now+3 --wrap 'sleep 1')
dependent=$(submit alice dependent --dependency "afterok:$begins_later" --wrap true)
released=$(submit alice released --hold --wrap true)
submit alice gpu_untyped --partition gpu --gres gpu:1 --wrap 'sleep 1'
submit alice gpu_a100 --partition gpu --qos high --gres gpu:a100:2 --cpus-per-task 4 --wrap 'sleep 1'
submit carol gpu_v100 --partition gpu --gpus v100:1 --mem-per-gpu 2G --wrap 'sleep 1'
submit bob gpu_per_task --partition gpu --ntasks 2 --gpus-per-task 1 --wrap true
mixed=$(submit carol gpu_mixed --partition gpu --account overcap --qos overcap --gpus 6 --nodes 2 --wrap 'sleep 1')
as alice srun --job-name bare_srun --ntasks 2 true
as bob salloc --job-name alloc srun true
await "$mixed" COMPLETED
await "$dependent" COMPLETED
scontrol release "$released"

held=$(submit bob array_held --array 1-100%5 --hold --wrap true)
partial=$(submit bob array_partial --array 1-10%2 --wrap 'sleep 600')
deferred=$(submit bob cancel_pending --begin now+1hour --gpus 2 --wrap true)
cancelled=$(submit alice cancel_running --wrap 'srun sleep 600')
requeued=$(submit alice requeue --requeue --wrap '[ "$SLURM_RESTART_COUNT" ] || sleep 600')
resized=$(submit carol resize --nodes 2 --gpus-per-node 1 --wrap 'sleep 600')
suspended=$(submit carol suspend --wrap 'sleep 600')
for job in "${partial}_2" "$cancelled" "$requeued" "$resized" "$suspended"; do await "$job" RUNNING; done
# slurmdbd hears of a start some seconds late, and then mixes up what has happened since.
until [[ $(sacct --noheader --allocations --parsable2 --format State --jobs "$requeued,$resized,$suspended" |
    sort -u) == RUNNING ]]; do sleep 0.5; done

sleep 1
scontrol update "job=$resized" NumNodes=1
scontrol requeue "$requeued"
scontrol suspend "$suspended"
sleep 2
scontrol resume "$suspended"
as alice scancel "$cancelled"
as bob scancel "${held}_7"
as bob scancel "$held" "$partial"
scancel "$deferred" "$resized" "$suspended"
await "$requeued" PENDING
scontrol update "job=$requeued" StartTime=now
await "$requeued" COMPLETED

until [[ -z $(squeue --noheader --nodelist node2) ]]; do sleep 0.5; done
stranded=$(submit bob node_fail --nodelist node2 --no-requeue --wrap 'sleep 600')
await "$stranded" RUNNING
scontrol update node=node2 state=down reason=test
