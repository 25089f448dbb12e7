//! A job's hours and cost, as fields to show, choose and sort by.

use serde_json::json;
use sledger_record::{Bytes, Method, Millis, Witness};

use crate::{serve::Serving, support::*};

const HOURS: &str = "cpu_hours,gpu_hours,unused_cpu_hours,unused_gpu_hours,unused_mem_gib_hours";

/// By percentage, job 1 would be the most wasteful. Job 4 was not measured.
fn history() -> Sandbox {
    let used = |id, hours: i64, allocated, cpu_hours: u64, peak_gib: u64, gpu_permille: Option<u16>| {
        let mut job = job(id, "wren", HOUR, hours * HOUR, allocated);
        (job.witness, job.usage.cpu) = (Witness::Sacct, Some(Millis(cpu_hours * 3_600_000)));
        (job.usage.peak_memory, job.usage.gpu_permille) = (Some(Bytes(peak_gib << 30)), gpu_permille);
        job.usage.gpu_method = gpu_permille.and(Some(Method::Nvml));
        job
    };
    let mut jobs = [
        used("1", 1, "cpu=2,mem=64G", 0, 1, None),
        used("2", 10, "cpu=8,mem=4G", 60, 3, None),
        used("3", 2, "cpu=4,mem=8G,gres/gpu=2", 3, 2, Some(250)),
        job("4", "wren", HOUR, 3 * HOUR, "cpu=1,mem=1G"),
    ];
    jobs[0].association.partition = Some("fat".into());
    jobs[1..].iter_mut().for_each(|job| job.association.partition = Some("batch".into()));
    Sandbox::with(jobs)
}

fn ids(sandbox: &Sandbox, options: &str) -> String {
    let listed = sandbox.typed(&format!("jobs -nP -o job_id {options}")).succeeded().stdout;
    Vec::from_iter(listed.lines()).join(" ")
}

#[test]
fn a_jobs_hours_are_what_it_adds_to_the_totals() {
    let sandbox = history();
    for change in ["usage", "rebuild"] {
        sandbox.stdout(&[change]);
        assert_eq!(
            pick(&sandbox.rows(&["jobs", "-o", HOURS]), HOURS),
            json!([[2, 0, 2, null, 63], [80, 0, 20, null, 10], [8, 4, 5, 3, 12], [3, 0, null, null, null]])
        );
        assert_eq!(pick(&sandbox.rows(&["waste"]), HOURS), json!([[93, 4, 27, 3, 85]]));
        for (options, due) in [
            ("--sort -unused_cpu_hours", "2 3 1 4"),
            ("--sort -unused_cpu_hours --limit 9", "2 3 1 4"),
            ("--sort unused_mem_gib_hours --limit 9", "2 3 1 4"),
            ("--sort -unused_gpu_hours --limit 2", "3 1"),
            ("--sort cpu_hours --limit 3", "1 4 3"),
            ("--where unused_cpu_hours>=5", "2 3"),
            ("--where unused_gpu_hours/gpu_hours=75%", "3"),
        ] {
            assert_eq!(ids(&sandbox, options), due, "{options}");
        }
    }
}

#[test]
fn a_ledger_sorts_by_cost() {
    let sandbox = history();
    let rates = "[[billing.rates]]\nfrom = 1970-01-01\ncpu_hour = 1\ngpu_hour = 25\n\
        [[billing.rates]]\nfrom = 1970-01-01\npartition = 'fat'\ncpu_hour = 10";
    sandbox.write("sledger.toml", rates);
    sandbox.stdout(&["usage"]);
    sandbox.stdout(&["rebuild"]);
    let _serving = Serving::start(&sandbox);
    for more in [&[][..], &["--server", "./socket"], &["-j", "1,2,3,4"]] {
        let rows =
            sandbox.rows(&[&["jobs", "-o", "job_id,cost", "--sort", "-cost", "-n", "3"], more].concat());
        assert_eq!(pick(&rows, "job_id,cost"), json!([["3", 108.0], ["2", 80.0], ["1", 20.0]]));
    }
    assert_eq!(ids(&sandbox, "--sort cost --limit 2"), "4 1");
}

#[test]
fn job_keeps_its_columns() {
    let csv = history().stdout(&["job", "3", "--format", "csv"]);
    let header = csv.lines().next().unwrap();
    assert_contains(header, ",caveat,unused_cpu_hours,unused_mem_gib_hours,unused_gpu_hours,eligible,");
    assert_contains(header, ",gpu_share,billing_hours,cost,");
    let names = Vec::from_iter(header.split(','));
    assert!(names.iter().enumerate().all(|(at, name)| !names[..at].contains(name)), "{header}");
}
