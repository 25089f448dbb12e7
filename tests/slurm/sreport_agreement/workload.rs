//! Two reservations; a suspended, a resized and a running job; a drained node. All lengths are from Slurm's own times.

use crate::harness::{Cluster, Slurm};

const SETTINGS: &str = r#"cat >>/etc/slurm/sledger.toml <<END
queue_interval = 1
[billing]
currency = "EUR"
[[billing.rates]]
from = 2020-01-01
cpu_hour = 36
[[billing.rates]]
from = 2020-01-01
partition = "gpu"
billing_hour = 360
gpu_hour = 36
END"#;

/// The suspended job's billing is 2 + 8.5. Without slurmdbd, Slurm takes no weight for GPUs.
const WEIGHTS: &str = r#"PartitionName=gpu Nodes=node[1-2] TRESBillingWeights="CPU=1,Mem=8.5G""#;

pub fn cluster(slurm: Slurm, options: &[&str]) -> Cluster {
    Cluster::start(
        slurm,
        &[&["--conf", WEIGHTS, "--conf", "MinJobAge=3600", "--before", SETTINGS], options].concat(),
    )
}

/// Times, and lengths in seconds.
pub struct Workload {
    pub start: i64,
    pub end: i64,
    /// carol's 4 CPUs, in the reservation `course`.
    pub inside: i64,
    /// alice's 4 CPUs, and then 2.
    pub before_resize: i64,
    pub after_resize: i64,
    /// carol's 2 CPUs, 2 GPUs and 1 GiB: how long they ran, and how long they were suspended.
    pub suspended: i64,
    pub suspension: i64,
    /// bob's 3 CPUs, until the end.
    pub running: i64,
    /// For `course` and `repair`: from the start until just before the deletion, and until after the next look.
    pub reservations: [[i64; 2]; 2],
}

impl Workload {
    /// The reservations are on the node that is not drained, since sreport would misjudge that outage.
    pub fn run(cluster: &Cluster, has_slurmdbd: bool) -> Self {
        let number =
            |text: &str| cluster.run(&format!("export SLURM_TIME_FORMAT=%s; {text}")).parse::<i64>().unwrap();
        // With that pause, each `sledger` looks at the nodes.
        let look = || number("sleep 2; sledger utilization >/dev/null; date +%s");
        let shown =
            |what: &str, key: &str| number(&format!("scontrol -o show {what} | grep -oP ' {key}=\\K\\d+'"));
        let begin = |user, options: &str| {
            let job = cluster.sbatch(user, &format!("{options} -t 30 --wrap 'exec sleep 1800'"));
            cluster.wait_for_state(&job, "RUNNING");
            // slurmdbd hears of a start some seconds late, and then mixes up what has happened since.
            if has_slurmdbd {
                cluster.wait_until(&format!("sacct -nX -j {job} -o State | grep RUNNING"));
            }
            job
        };
        let finish = |jobs: &str| {
            cluster.run(&format!("sleep 2; scancel {jobs}"));
            cluster.wait_until(&format!("[[ -z $(squeue -h -j {jobs}) ]]"));
        };
        let reserve = |name: &str, options: &str, meanwhile: &mut dyn FnMut()| {
            cluster.run(&format!("scontrol create reservation ReservationName={name} StartTime=now Duration=60 Nodes=node1 {options}"));
            let start = shown(&format!("reservation {name}"), "StartTime");
            meanwhile();
            let before = look();
            cluster.wait_until(&format!("scontrol delete ReservationName={name}"));
            [before - start, look() - start]
        };

        let (start, mut inside) = (look(), String::new());
        let course = reserve("course", "Users=carol Accounts=genomics", &mut || {
            // sacct names no reservation for a job that starts in the reservation's first second.
            cluster.run("sleep 1.1");
            inside = begin("carol", "-A genomics --reservation course -c 4");
            finish(&inside);
        });
        let repair = reserve("repair", "Users=root Flags=MAINT", &mut || {});

        // Shrunk beside another job, it would leave its CPUs on node2 allocated in the eyes of 24.11's scontrol.
        let resized = begin("alice", "-A vision -N 2 -c 2");
        let resized_start = shown(&format!("job {resized}"), "StartTime");
        cluster.run(&format!("sleep 2; scontrol update job={resized} NumNodes=1"));
        let running = begin("bob", "-A vision -w node1 -c 3");
        let suspended = begin("carol", "-A genomics -p gpu -w node1 -c 2 --mem 1G --gres gpu:a100:2");
        cluster.run(&format!("sleep 2; scontrol suspend {suspended}"));
        let paused = shown(&format!("job {suspended}"), "SuspendTime");
        cluster.run(&format!("sleep 2; scontrol resume {suspended}"));
        let suspension = shown(&format!("job {suspended}"), "SuspendTime") - paused;
        finish(&format!("{suspended},{resized}"));
        let end = number(
            "sleep 1; scontrol update NodeName=node2 State=DRAIN Reason='bad | disk'; sleep 2; date +%s",
        );

        let of_job = |job: &str, key| shown(&format!("job {job}"), key);
        let length = |job: &str| of_job(job, "EndTime") - of_job(job, "StartTime");
        let resize = of_job(&resized, "ResizeTime");
        Self {
            start,
            end,
            inside: length(&inside),
            before_resize: resize - resized_start,
            after_resize: of_job(&resized, "EndTime") - resize,
            suspended: length(&suspended) - suspension,
            suspension,
            running: end - of_job(&running, "StartTime"),
            reservations: [course, repair],
        }
    }
}
