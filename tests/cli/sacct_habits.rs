//! `jobs` with sacct's names and options, against what sacct printed.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use crate::support::*;

type Row<'a> = BTreeMap<&'a str, &'a str>;

/// Rows whose names have a bar or a line feed are left out.
fn rows(psv: &str) -> Vec<Row<'_>> {
    let header = Vec::from_iter(psv.lines().next().unwrap().split('|'));
    let whole = psv.lines().skip(1).filter(|line| line.split('|').count() == header.len());
    whole.map(|line| header.iter().copied().zip(line.split('|')).collect()).collect()
}

fn with_dump(release: &str) -> (Sandbox, String) {
    let (sandbox, dump) = (Sandbox::new(), sample(&format!("slurm/{release}/sacct-aP-ALL-D.psv")));
    sandbox.stdout(&["import", &dump]);
    (sandbox, String::from_utf8_lossy(&fs::read(dump).unwrap()).into_owned())
}

/// Where we say something else on purpose.
fn differs(name: &str, theirs: &Row, ours: &str) -> bool {
    let never_started = theirs["NodeList"] == "None assigned";
    match (name, theirs[name]) {
        // sacct has these only on the rows of steps.
        ("MaxRSS" | "MaxDiskRead" | "MaxDiskWrite", _) => true,
        ("TotalCPU" | "UserCPU" | "SystemCPU", _) if theirs["TotalCPU"] == "00:00:00" => ours.is_empty(),
        ("ConsumedEnergy" | "ConsumedEnergyRaw", "0") | ("Timelimit" | "TimelimitRaw", "Partition_Limit") => {
            ours.is_empty()
        }
        // We take it as the difference of the other two, which sacct has cut to milliseconds.
        ("UserCPU", user) => ours.get(..7) == user.get(..7) || user == "00:00:00",
        // After a resize, sacct's ReqCPUS and ReqTRES disagree, and we go by the latter.
        ("ReqCPUS", _) => theirs["ReqTRES"].contains(&format!("cpu={ours},")),
        ("JobName" | "SubmitLine", name) => ours == name.replace('\t', "\\t"),
        // 22.05 gives the request, and both give a cancelled range a start and the others absurd waits.
        ("AllocCPUS" | "NCPUS", _) if never_started => ours == "0",
        ("Start", _) if never_started => ours == "None",
        _ if name.starts_with("Planned") || name.starts_with("Resv") || name == "Reserved" => {
            never_started && ours.is_empty()
        }
        _ => false,
    }
}

#[test]
fn parsable_rows_are_those_that_sacct_printed() {
    for release in ["22.05.8", "24.11.5"] {
        let (sandbox, dump) = with_dump(release);
        let listed = sandbox.stdout(&["jobs", "-P", "-o", "ALL"]);
        let (ours, theirs, mut compared, mut faults) = (rows(&listed), rows(&dump), 0, Vec::new());
        // After a resize, 22.05 repeats the start of the run before.
        for job in theirs.iter().filter(|row| !row["JobID"].contains('.') && row["Start"] >= row["Submit"]) {
            let own = ours
                .iter()
                .find(|own| ["JobID", "Submit"].iter().all(|name| own[name] == job[name]))
                .unwrap();
            for (name, cell) in own.iter().filter(|(name, _)| job.contains_key(*name)) {
                compared += 1;
                if *cell != job[name] && !differs(name, job, cell) {
                    faults.push(format!("{release} {} {name}: {cell} for {}", job["JobID"], job[name]));
                }
            }
        }
        assert!(faults.is_empty() && compared > 1500, "{compared} {faults:#?}");

        // A job of one step with one task has that step's figures.
        let step = theirs.iter().find(|row| row["JobID"] == "1.batch").unwrap();
        let job = ours.iter().find(|row| row["JobID"] == "1").unwrap();
        for name in ["MaxRSS", "MaxDiskRead"] {
            assert!(job[name] == step[name] && !job[name].is_empty(), "{name}: {job:?} {step:?}");
        }
        for name in theirs[0].keys().filter(|name| !job.contains_key(*name)) {
            sandbox.run(&["jobs", "-o", name]).failed_with(2, &format!("no figure for sacct's {name}"));
        }
    }
}

#[test]
fn sacct_s_options_work_beside_the_released_ones() {
    let (sandbox, _) = with_dump("22.05.8");
    let cases = [
        ("-XnP -j 21 -o jobid,state%20,exitcode", "21|FAILED|0:11\n"),
        ("-Pn -j 21 --format=JobID,Timelimit,TimelimitRaw", "21|2-00:00:00|2880\n"),
        (
            "-p -j 21 -o jobid,exit_code,signal,time_limit_s",
            "JobID|exit_code|signal|time_limit_s|\n21|0|11|172800|\n",
        ),
        ("-n -P -j 21 -no JobID", "21\n"),
        ("--allocations --parsable2 --noheader -j 6 -o JobID -n 1", "6_4\n"),
        ("-nP -Xn1 -j 6 -o JobID", "6_4\n"),
        ("-nP -j 3,12,13 -o JobID --sort -CPUTime", "12\n13\n3\n"),
        ("-nP -j 3,13 -o JobID --sort -nnodes", "13\n3\n"),
        ("-nP -j 3 -r nowhere", ""),
        ("-j 21 -o ExitCode --format CSV", "exit_code\n\"0:11\"\n"),
        ("-j 21 --format Elapsed,NCPUS --format tsv -n", "1\t1\n"),
        ("-j 21 -o JobIDRaw,ExitCode,ElapsedRaw", "RAW ID  EXIT  ElapsedRaw\n    21  0:11           1\n"),
        ("-j 13 -o JobName%5,JobID%4,State%-11,NCPUS -n", "mult…    13  COMPLETED    4\n"),
        ("-j 9999 -n", ""),
    ];
    for (options, expected) in cases {
        let listed = sandbox.typed(&format!("jobs {options}")).succeeded().stdout;
        assert_eq!(listed.replace('"', ""), expected.replace('"', ""), "{options}");
    }
    assert_contains(
        &sandbox.stdout(&["jobs", "-P"]),
        "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n",
    );
    assert_eq!(
        sandbox.rows(&["jobs", "-j", "21", "-o", "exit_code,signal"]),
        [json!({"exit_code": 0, "signal": 11})]
    );
    assert_eq!(sandbox.rows(&["usage", "-r", "nowhere"]), sandbox.rows(&["usage", "--partition", "nowhere"]));
    for (options, message) in [
        ("--where AveRSS>1", "no figure for sacct's AveRSS"),
        ("-n 0", "0 is not in 1.."),
        ("-n many", "invalid value 'many'"),
        ("--format jsno", "--format takes table, csv"),
        ("-P --format csv", "formats of their own"),
        ("-n --format json", "leaves out the header"),
        ("-o JobName%wide", "no valid width"),
    ] {
        sandbox.typed(&format!("jobs {options}")).failed_with(2, message);
    }
}

#[test]
fn a_name_adds_no_column_and_no_row() {
    let mut odd = job("7", "wren", 0, 60, "cpu=1");
    odd.request.name = Some("a|b\n8|c\r".into());
    let listed = Sandbox::with([odd]).stdout(&["jobs", "-nP", "-o", "JobID,JobName,name"]);
    assert_eq!(listed, "7|a¦b\\n8¦c\\r|a¦b\\n8¦c\\r\n");
}
