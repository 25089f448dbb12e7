//! Exports to a place that has an earlier one.

use std::fs;

use parquet::{
    data_type::{ByteArrayType, Int64Type},
    file::{reader::SerializedFileReader, writer::SerializedFileWriter},
    record::Field,
    schema::parser::parse_message_type,
};
use sledger_record::{JobRecord, State};

use crate::support::*;

const DAY: i64 = 24 * HOUR;

/// These columns of every row of a table, sorted.
fn rows(sandbox: &Sandbox, table: &str, columns: &str) -> Vec<String> {
    let mut rows = Vec::new();
    for month in files_in(sandbox.path("out").join(table)).iter().flat_map(files_in) {
        let file = fs::File::open(format!("{month}/data.parquet")).unwrap();
        for row in SerializedFileReader::new(file).unwrap() {
            let row = row.unwrap().into_columns();
            let cell = |name| match &row.iter().find(|(column, _)| column == name).expect(name).1 {
                Field::Str(text) => text.clone(),
                Field::Double(figure) => figure.to_string(),
                other => other.to_string(),
            };
            rows.push(Vec::from_iter(columns.split(',').map(cell)).join(" "));
        }
    }
    rows.sort();
    rows
}

fn export(sandbox: &Sandbox, more: &str) -> String {
    sandbox.typed(format!("export --to parquet -o out {more}").trim()).succeeded().stderr
}

/// Job N ran for an hour on N January, with a batch step.
fn january(days: impl Iterator<Item = i64>) -> Sandbox {
    let sandbox = Sandbox::new();
    for day in days {
        let job = job(&day.to_string(), "wren", (day - 1) * DAY + HOUR, HOUR, "cpu=2");
        sandbox.record([measured(&job, "batch", "n1", 60, 1)]);
        sandbox.record([job]);
    }
    sandbox
}

#[test]
fn pruned_runs_stay_and_new_ones_get_in() {
    let sandbox = january(1..=4);
    export(&sandbox, "");
    sandbox.typed("prune --before 2024-01-04 --yes").succeeded();
    sandbox.record([job("5", "pike", 20 * DAY, 10, "cpu=1")]);
    // A node that was down delivers late.
    sandbox.record([measured(&job("1", "wren", HOUR, HOUR, "cpu=2"), "0", "n2", 1, 1)]);
    // sacct still has a run, without what the plugins measured.
    sandbox.write("dump", "JobID|Cluster|User|State|Submit\n2|lab|wren|COMPLETED|2024-01-02T00:59:00\n");
    sandbox.typed("import dump").succeeded();
    assert_contains(&export(&sandbox, ""), "keep 3 from earlier exports");
    for _ in 0..2 {
        assert_eq!(
            rows(&sandbox, "jobs", "job_id,user,cpus,elapsed_s,cpu_used_s"),
            [
                "1 wren 2 3600 60",
                "2 wren 2 3600 60",
                "3 wren 2 3600 60",
                "4 wren 2 3600 60",
                "5 pike 1 10 null"
            ]
        );
        assert_eq!(rows(&sandbox, "steps", "job_id,step"), ["1 batch", "2 batch", "3 batch", "4 batch"]);
        fs::remove_file(sandbox.path("out/_sledger.json")).unwrap();
        assert_contains(&export(&sandbox, ""), "0 partitions written");
    }
}

#[test]
fn no_filter_or_zone_loses_a_run_or_doubles_one() {
    // In Tokyo the second is February's, and in Lima the third is January's.
    let starts = [("1", "wren", 9 * DAY), ("2", "pike", 31 * DAY - HOUR), ("3", "wren", 31 * DAY + HOUR)];
    let sandbox = Sandbox::with(starts.map(|(id, user, start)| job(id, user, start, 60, "cpu=1")));
    sandbox.record([job("4", "pike", 40 * DAY, 60, "cpu=1")]);
    for more in [
        "",
        "-u wren",
        "--tz Asia/Tokyo",
        "--tz America/Lima -E 2024-02-01",
        "--tz Asia/Tokyo -S 2024-02-01 -u pike",
        "",
        "-j 3 --tz America/Lima",
        "",
    ] {
        export(&sandbox, more);
        assert_eq!(rows(&sandbox, "jobs", "job_id"), ["1", "2", "3", "4"], "{more}");
    }
    assert_contains(&export(&sandbox, ""), "0 partitions written, 2 unchanged; 0 runs read");
}

#[test]
fn a_dump_that_is_read_in_another_zone_or_for_a_cluster_counts_once() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dump",
        "JobID|State|Submit|Start|End\n\
         1|REQUEUED|2024-01-31T22:00:00|2024-01-31T22:00:00|2024-01-31T23:00:00\n\
         1|COMPLETED|2024-01-31T23:00:00|2024-01-31T23:00:00|2024-02-01T00:00:00\n",
    );
    for more in ["", "--tz Europe/Berlin", "--cluster heron", "--cluster heron --tz America/Lima"] {
        export(&sandbox, &format!("--data dump {more}"));
        assert_eq!(rows(&sandbox, "jobs", "job_id,state"), ["1 COMPLETED", "1 REQUEUED"], "{more}");
    }
}

#[test]
fn a_run_that_has_changed_its_name_or_month_counts_once() {
    let sandbox = Sandbox::new();
    let import = |rows: &str| {
        sandbox.write("dump", format!("JobID|JobIDRaw|Cluster|User|State|Submit|Start|End\n{rows}"));
        sandbox.typed("import dump").succeeded();
    };
    import("40_[1-2]|40|lab|wren|PENDING|2024-01-10T00:00:00|Unknown|Unknown\n");
    // Only its node has told of a task that has waited since January.
    let mut task = job("51", "wren", 70 * DAY, 60, "cpu=1");
    sandbox.record([measured(&task, "batch", "n1", 30, 1)]);
    export(&sandbox, "");
    assert_eq!(rows(&sandbox, "jobs", "job_id,state"), ["40_[1-2] PENDING", "51 null"]);

    import(
        "40_1|41|lab|wren|FAILED|2024-01-10T00:00:00|2024-01-10T01:00:00|2024-01-10T02:00:00\n\
         40_2|40|lab|wren|COMPLETED|2024-01-10T00:00:00|2024-01-10T01:00:00|2024-01-10T02:00:00\n",
    );
    task.id.part = "50_7".parse::<sledger_record::JobId>().unwrap().part;
    task.submit = Some(sledger_record::Timestamp(NEW_YEAR + DAY));
    sandbox.record([task]);
    export(&sandbox, "");
    assert_eq!(rows(&sandbox, "jobs", "job_id,state"), ["40_1 FAILED", "40_2 COMPLETED", "50_7 COMPLETED"]);
    assert_eq!(rows(&sandbox, "steps", "job_id,step"), ["50_7 batch"]);
}

#[test]
fn a_damaged_run_gets_in_once_it_is_repaired() {
    let sandbox = Sandbox::new();
    // So many that they are counted from columns, which know nothing of the damage.
    let row = |id| format!("{id}|FAILED|2024-01-10T00:00:00\n");
    sandbox.write("dump", format!("JobID|State|Submit\n{}", String::from_iter((1..=4200).map(row))));
    sandbox.typed("import dump").succeeded();
    sandbox.typed("rebuild").succeeded();
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database.execute("UPDATE runs SET records = x'00' WHERE lead = 7", []).unwrap();
    sandbox.typed("export --to parquet -o out").failed_with(1, "damaged runs");
    sandbox.typed("rebuild");
    sandbox.typed("import dump").succeeded();
    assert_contains(&export(&sandbox, ""), "1 partition written");
    assert_eq!(rows(&sandbox, "jobs", "job_id").len(), 4200);
}

#[test]
fn costs_follow_the_rates_while_the_store_has_the_run() {
    let sandbox = january([1, 20].into_iter());
    export(&sandbox, "");
    assert_eq!(rows(&sandbox, "jobs", "job_id,cost"), ["1 null", "20 null"]);
    let charge = |price: &str| {
        sandbox.write("sledger.toml", format!("[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = {price}\n"));
        export(&sandbox, "");
        rows(&sandbox, "jobs", "job_id,cost")
    };
    assert_eq!(charge("0.25"), ["1 0.5", "20 0.5"]);
    assert_eq!(charge("0.75"), ["1 1.5", "20 1.5"]);
    sandbox.typed("prune --before 2024-01-10 --yes").succeeded();
    assert_eq!(charge("2"), ["1 1.5", "20 4"]);
}

#[test]
fn submit_lines_are_exported_only_on_request() {
    let with_line = |mut job: JobRecord| {
        job.request.submit_line = Some("sbatch --export=TOKEN=hunter2 a.sh".into());
        job
    };
    let jobs = [job("1", "wren", DAY, 1, "cpu=1"), job("2", "wren", 40 * DAY, 1, "cpu=1")];
    let sandbox = Sandbox::with(jobs.map(with_line));
    let lines = |more| {
        export(&sandbox, more);
        rows(&sandbox, "jobs", "submit_line")
    };
    assert_eq!(lines(""), ["null"; 2]);
    assert_eq!(lines("--submit-lines"), ["sbatch --export=TOKEN=hunter2 a.sh"; 2]);
    sandbox.typed("prune --before 2024-02-01 --yes").succeeded();
    assert_eq!(lines("--submit-lines"), ["sbatch --export=TOKEN=hunter2 a.sh"; 2]);
    assert_eq!(lines(""), ["null"; 2]);
    for format in ["sacct", "swf", "xdmod"] {
        assert!(!sandbox.typed(&format!("export --to {format} -o -")).stdout.contains("hunter2"));
    }
}

#[test]
fn a_file_with_other_columns_is_brought_up_to_date_and_an_unreadable_one_is_left() {
    let sandbox = january(1..=1);
    let old = sandbox.write("out/jobs/cluster=lab/month=2020-05/data.parquet", "");
    let schema = "message m { OPTIONAL BINARY job_id (STRING); OPTIONAL INT64 cpus; }";
    let (file, schema) = (fs::File::create(&old).unwrap(), parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(file, schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut ids = group.next_column().unwrap().unwrap();
    ids.typed::<ByteArrayType>().write_batch(&["9".into()], Some(&[1]), None).unwrap();
    ids.close().unwrap();
    let mut cpus = group.next_column().unwrap().unwrap();
    cpus.typed::<Int64Type>().write_batch(&[8], Some(&[1]), None).unwrap();
    cpus.close().and_then(|()| group.close()).unwrap();
    writer.close().unwrap();
    export(&sandbox, "");
    assert_eq!(rows(&sandbox, "jobs", "job_id,cpus,cost"), ["1 2 null", "9 8 null"]);

    let name = "out/jobs/cluster=lab/month=2024-01/data.parquet";
    sandbox.write(name, "torn");
    sandbox.typed("export --to parquet -o out").failed_with(1, "move it away");
    assert_eq!(sandbox.read(name), "torn");
}

#[test]
fn a_single_file_that_holds_pruned_runs_is_not_replaced() {
    let mut jobs = [job("1", "wren", DAY, 60, "cpu=1,node=1"), job("2", "wren", 9 * DAY, 60, "cpu=1,node=1")];
    for job in &mut jobs {
        (job.outcome.node_list, job.outcome.state) = (Some("n1".into()), Some(State::Failed));
    }
    for format in ["sacct", "swf", "xdmod"] {
        let sandbox = Sandbox::with(jobs.clone());
        let export = |name: &str| sandbox.typed(&format!("export --to {format} -o {name}"));
        export("all").succeeded();
        let before = sandbox.read("all");
        sandbox.typed("prune --before 2024-01-05 --yes").succeeded();
        export("all").failed_with(1, "all holds 1 run that ended before 2024-01-05");
        assert_eq!(sandbox.read("all"), before);
        export("rest").succeeded();
        export("rest").succeeded();
        sandbox.record([jobs[0].clone()]);
        export("all").succeeded();
    }
}
