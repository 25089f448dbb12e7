# shellcheck shell=bash
# Each life of the machine: checks what the last one left, and writes until the power is cut. The last lists the store.

boot=$(find . -name 'booted-*' | wc -l)
touch "booted-$boot"
rm -f confirmed
sync
((boot == 0)) || echo "verdict: $(sledger doctor | grep -A1 "store's content" | tr -s ' \n' ' ')" >/dev/console
if [[ ! -e plan-$boot ]]; then
    sledger jobs --cluster sim -o job_id,write_bytes --format csv >jobs.csv
    exit
fi

setpriv --reuid slurm --regid slurm --clear-groups sledger serve --listen 127.0.0.1:6820 --socket /tmp/socket &
wait_until bash -c ': </dev/tcp/127.0.0.1/6820'
sledger-bench confirm 127.0.0.1:6820 "$(id -u slurm)" "plan-$boot" | tee confirmed >/dev/console &
wait_until test -s confirmed
echo "cut the power" >/dev/console
while :; do
    sledger import old.psv
    sledger rebuild
    sledger prune --before 2021-01-01 --yes --shrink
done
