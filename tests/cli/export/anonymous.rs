//! `--anonymise`, for the formats that are not a trace.

use std::fs;

use parquet::file::reader::SerializedFileReader;
use serde_json::{Value, json};
use sledger_record::{JobRecord, State, StepId, StepRecord};

use crate::support::*;

/// Every name and text has `secret` in it, and every id is above 770,000.
fn private(id: &str, raw: u32, user: u32) -> JobRecord {
    let mut job = job(id, &format!("secret{user}"), HOUR + i64::from(raw % 100), 2 * HOUR, "cpu=4,node=1");
    let secret = || Some("my-secret".into());
    let (whose, asked) = (&mut job.association, &mut job.request);
    (whose.uid, whose.gid) = (Some(770_500 + user), Some(770_600));
    [whose.group, whose.account, whose.partition, whose.qos] = [(); 4].map(|()| secret());
    [asked.name, asked.comment, asked.work_dir, asked.submit_line, asked.script_path] =
        [(); 5].map(|()| secret());
    [asked.stdout_path, asked.stderr_path, asked.wckey, asked.reservation, asked.reason] =
        [(); 5].map(|()| secret());
    (job.id.raw, job.outcome.node_list, job.outcome.state) =
        (Some(raw), Some("n1".into()), Some(State::Cancelled));
    (job.outcome.canceller, job.outcome.cancelled_by) = (Some("secret1".into()), Some(770_501));
    job.steps = vec![StepRecord { id: StepId::parse("0").unwrap(), name: secret(), ..StepRecord::default() }];
    job
}

fn site() -> Sandbox {
    let sandbox = Sandbox::with([
        private("770001", 770_001, 1),
        private("770002_0", 770_003, 2),
        private("770002_1", 770_004, 2),
    ]);
    sandbox.write(
        "sledger.toml",
        "[[billing.rates]]\nfrom = 2020-01-01\npartition = 'my-secret'\ncpu_hour = 0.25",
    );
    sandbox
}

#[track_caller]
fn assert_names_nobody(text: &str) {
    assert!(
        !text.contains("secret")
            && !text.contains("7700")
            && !text.contains("7705")
            && !text.contains("7706"),
        "{text}"
    );
}

#[test]
fn a_dump_has_numbers_for_names_and_the_same_figures() {
    let (sandbox, reader) = (site(), Sandbox::new());
    for format in ["xdmod", "swf", "sacct"] {
        let text = sandbox.stdout(&["export", "--to", format, "--anonymise", "-o", "-"]);
        assert_names_nobody(&text);
        reader.write("dump", text);
    }
    reader.stdout(&["import", "dump"]);
    assert_eq!(
        pick(&reader.rows(&["jobs", "-o", "all"]), "job_id,user,uid,account,name,cancelled_by,cpu_hours"),
        json!([
            ["1", "user1", 1, "account1", "job1", 1, 8],
            ["2_0", "user2", 2, "account1", "job1", 1, 8],
            ["2_1", "user2", 2, "account1", "job1", 1, 8]
        ])
    );
}

#[test]
fn parquet_keeps_its_costs_and_shares_its_folder_with_no_other_export() {
    let sandbox = site();
    sandbox.typed("export --to parquet --anonymise -o out").succeeded();
    let rows = |table: &str| {
        let file =
            fs::File::open(sandbox.path(format!("out/{table}/cluster=lab/month=2024-01/data.parquet")));
        Vec::from_iter(
            SerializedFileReader::new(file.unwrap()).unwrap().into_iter().map(|row| row.unwrap().to_string()),
        )
    };
    for (table, part) in [("jobs", "cost: 2.0"), ("steps", "step: \"0\"")] {
        assert_eq!(rows(table).iter().filter(|row| row.contains(part)).count(), 3, "{:?}", rows(table));
        assert_names_nobody(&rows(table).concat());
    }
    assert_eq!(
        serde_json::from_str::<Value>(&sandbox.read("out/_sledger.json")).unwrap()["partitions"],
        json!({})
    );

    sandbox.typed("export --to parquet -o out").failed_with(1, "out holds an anonymised export");
    sandbox.typed("export --to parquet -o named").succeeded();
    sandbox.typed("export --to parquet --anonymise -o named").failed_with(1, "needs a new folder");
    sandbox
        .typed("export --to parquet --anonymise --submit-lines -o new")
        .failed_with(2, "cannot be used with");
}
