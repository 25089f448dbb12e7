//! `sledger export`, to Parquet and to sacct's format.

mod again;
mod anonymous;
mod modes;

use std::{fs, os::unix::fs::MetadataExt};

use parquet::{file::reader::SerializedFileReader, record::Field};

use crate::support::*;

#[test]
fn a_dump_of_the_store_imports_as_the_same_runs() {
    for dump in [
        "slurm/24.11.5/sacct-ap-ALL-noconvert-D-byid.psv",
        "manual/history.psv",
        "sacct-cases/typed_gpus.txt",
        "sacct-cases/dst.txt",
    ] {
        let (first, second) = (Sandbox::new(), Sandbox::new());
        first.stdout(&["import", "--tz", "Europe/Berlin", &sample(dump)]);
        second.write("dump", first.stdout(&["export", "--to", "sacct", "-o", "-", "--tz", "Europe/Berlin"]));
        assert_contains(&second.stdout(&["import", "--tz", "Europe/Berlin", "dump"]), " 0 skipped");
        for (before, after) in first.rows(&["jobs"]).iter().zip(second.rows(&["jobs"])) {
            let spelt_out = before.to_string().replace("\\n", "\\\\n").replace("\\t", "\\\\t");
            assert_eq!(spelt_out, after.to_string(), "{dump}");
        }
        assert_eq!(first.rows(&["usage"]), second.rows(&["usage"]));
    }
}

#[test]
fn parquet_is_typed_and_only_changed_months_are_replaced() {
    let january = job("1", "wren", 0, 100, "cpu=2");
    let sandbox =
        Sandbox::with([job("0", "pike", HOUR, 1, "cpu=1"), job("2", "pike", 40 * 24 * HOUR, 10, "cpu=1")]);
    let file = |table: &str, month: &str| {
        sandbox.path(format!("out/{table}/cluster=lab/month={month}/data.parquet"))
    };
    let inodes = || ["2024-01", "2024-02"].map(|month| fs::metadata(file("jobs", month)).unwrap().ino());
    let export = |more: &str| sandbox.typed(&format!("export --to parquet -o out{more}")).succeeded().stderr;
    assert_contains(&export(""), "2 partitions written, 0 unchanged; 2 runs read");
    assert_contains(&export(""), "0 partitions written, 2 unchanged; 0 runs read");
    fs::remove_file(file("steps", "2024-02")).unwrap();
    assert_contains(&export(""), "1 partition written, 1 unchanged; 1 run read");

    let before = inodes();
    sandbox.record([job("3", "wren", 41 * 24 * HOUR, 10, "cpu=1")]);
    assert_contains(&export(""), "1 partition written, 1 unchanged");
    assert!(inodes()[0] == before[0] && inodes()[1] != before[1]);
    // A part of a month stands for all of it.
    assert_contains(&export(" -S 2024-02-20"), "2 runs: 0 partitions written, 1 unchanged");

    sandbox.record([january.clone()]);
    sandbox.record([measured(&january, "batch", "n1", 150, 1)]);
    export("");
    let cells = |table: &str, names: &[&str]| -> Vec<Field> {
        let reader = SerializedFileReader::new(fs::File::open(file(table, "2023-12")).unwrap()).unwrap();
        let row = reader.into_iter().next().unwrap().unwrap().into_columns();
        names.iter().map(|name| row.iter().find(|(column, _)| column == name).unwrap().1.clone()).collect()
    };
    assert_eq!(
        cells("jobs", &["user", "cpus", "start", "cpu_efficiency", "account"]),
        [
            Field::Str("wren".into()),
            Field::Long(2),
            Field::TimestampMillis(NEW_YEAR * 1000),
            Field::Double(0.75),
            Field::Null
        ]
    );
    assert_eq!(
        cells("steps", &["job_id", "step", "peak_mem_bytes"]),
        [Field::Str("1".into()), Field::Str("batch".into()), Field::Long(1 << 20)]
    );
}
