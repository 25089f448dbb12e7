//! `sledger import`: every form of a history, bad input, and any order.

use std::{collections::BTreeSet, fs, io::Write, process::Stdio};

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use crate::support::*;

const AWKWARD_NAMES: [&str; 9] = [
    "a|b",
    "a,b",
    "say `hi` it's",
    "two  spaces ",
    "größe_解析_🧬",
    "line1\nline2",
    "=cmd|' /C calc'!A0",
    "tab\there",
    "back\\slash",
];

fn runs(sandbox: &Sandbox, arguments: &[&str], fields: &str) -> BTreeSet<String> {
    let rows = pick(&sandbox.rows(&[&["jobs"], arguments].concat()), fields);
    rows.as_array().unwrap().iter().map(Value::to_string).collect()
}

#[test]
fn every_form_of_a_real_history_gives_the_same_runs() {
    const ALL: &str = "job_id,job_id_raw,name,user,account,partition,state,submit,eligible,start,end,elapsed_s,cpus,gpus,node_list";
    let sandbox = Sandbox::new();
    for release in ["22.05.8", "24.11.5"] {
        let file = |name: &str| sample(&format!("slurm/{release}/{name}"));
        let read = |name: &str, fields| runs(&sandbox, &["--data", &file(name)], fields);
        let (reference, whole) = ("sacct-ap-ALL-noconvert-D.psv", "sacct-ap-ALL-noconvert-D-byid.psv");
        // Only a job's own row has its owner, as group and as user.
        let text = String::from_utf8_lossy(&fs::read(file(reference)).unwrap()).into_owned();
        let owned: usize = ["|5001|alice|", "|5002|bob|", "|5003|carol|"]
            .map(|owner| text.matches(owner).count())
            .iter()
            .sum();
        assert_eq!(read(reference, ALL).len() * 2, owned);

        for form in ["sacct-aP-ALL-D.psv", "sacct-ap-ALL-noconvert-D-epoch.psv", "sacct.json"] {
            assert_eq!(read(form, ALL), read(reference, ALL), "{release} {form}");
        }
        // Without -D, sacct leaves out the first run of the requeued job.
        for form in ["sacct-aP-ALL.psv", "sacct-aP-ALL-epoch.psv", "sacct-ap-ALL-noconvert.psv"] {
            let lacking = Vec::from_iter(read(reference, ALL).difference(&read(form, ALL)).cloned());
            assert!(
                matches!(&lacking[..], [only] if only.contains("REQUEUED")),
                "{release} {form}: {lacking:?}"
            );
        }
        // slurmdbd itself turns " into `, and bytes that are no UTF-8 into ?.
        let fields = "job_id_raw,name,user,state,end";
        let of_log = read("jobcomp-filetxt.log", fields).into_iter();
        let of_log = of_log.map(|run| run.replace("\\\"", "`").replace('\u{fffd}', "?"));
        // The controller is never told of the one task that was cancelled out of a waiting range.
        let mut differing = Vec::from_iter(
            of_log.collect::<BTreeSet<_>>().symmetric_difference(&read(whole, fields)).cloned(),
        );
        differing.retain(|run| !run.contains("array_pending"));
        assert_eq!(differing, [""; 0], "{release}");
        // As the files have them: a job that waited for another, and one whose dependency never held.
        let after_fail = if release == "22.05.8" { "10:38:26" } else { "10:38:27" };
        for form in [whole, "jobcomp-filetxt.log"] {
            let eligible = read(form, "name,eligible");
            for due in
                [json!(["after_fail", format!("2026-12-25T{after_fail}+00:00")]), json!(["never", null])]
            {
                assert!(eligible.contains(&due.to_string()), "{release} {form}: {due}");
            }
        }
        let states = |form: &str| sandbox.rows(&["usage", "--by", "state", "--data", &file(form)]);
        assert_eq!(
            pick(&states("sacct-default.txt"), "state,jobs"),
            pick(&states("sacct-aP-ALL.psv"), "state,jobs")
        );
        for name in AWKWARD_NAMES {
            assert!(read(reference, "name").contains(&json!([name]).to_string()), "{release} {name}");
        }

        let (forward, backward, mut forms) = (Sandbox::new(), Sandbox::new(), files_in(file("")));
        forms.retain(|form| !form.ends_with(".log") && !form.ends_with(".txt"));
        forms.iter().for_each(|form| drop(forward.stdout(&["import", form])));
        forms.iter().rev().for_each(|form| drop(backward.stdout(&["import", form])));
        assert_eq!(forward.rows(&["jobs", "-o", "all"]), backward.rows(&["jobs", "-o", "all"]));
        assert_eq!(runs(&forward, &[], ALL), read(whole, ALL), "{release}");
    }
}

pub const XDMOD_COLUMNS: &str = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,\
    Start,End,Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName";

#[test]
#[ignore = "needs SLEDGER_CORPUS and Python: scripts/test corpus"]
fn other_sites_dumps_lose_no_job() {
    let folder = corpus("sacct");
    let sonar = "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,\
        ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,\
        SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName";
    let aws = "State,JobID,ReqCPUS,ReqMem,ReqNodes,Constraints,Submit,Eligible,Start,Elapsed,Suspended,End,ExitCode,\
        DerivedExitCode,AllocNodes,NCPUS,MaxDiskRead,MaxDiskWrite,MaxPages,MaxRSS,MaxVMSize,CPUTime,UserCPU,\
        SystemCPU,TotalCPU,Partition";
    let count_ids = r#"
import gzip, json, sys
path, column = sys.argv[1], int(sys.argv[2])
text = (gzip.open if path.endswith(".gz") else open)(path, "rt")
if path.endswith(".json"):
    print(len({job["job_id"] for job in json.load(text)["jobs"]}))
else:
    print(len({line.split("|")[column].split(".")[0] for line in text if line.strip()} - {"JobID"}))
"#;
    for file in files_in(folder) {
        let known = [("xdmod", XDMOD_COLUMNS, "0"), ("sonar", sonar, "0"), ("aws", aws, "1")];
        let (_, columns, id) =
            known.into_iter().find(|(site, ..)| file.contains(&format!("/{site}"))).unwrap_or(("", "", "0"));
        let sandbox = Sandbox::new();
        let options = if columns.is_empty() { vec![] } else { vec!["--columns", columns] };
        assert_contains(&sandbox.stdout(&[&["import", &file][..], &options].concat()), " 0 skipped");
        assert_eq!(runs(&sandbox, &[], "job_id").len(), python(count_ids, &[&file, id]), "{file}");
    }
}

const DUMP: &str = "JobID|JobName|User|State|Submit|Elapsed|AllocCPUS|MaxRSS
7|a, b|wren|COMPLETED|2024-03-04T09:00:00|00:10:00|2|
7.batch|batch||COMPLETED|2024-03-04T09:00:00|00:10:00|2|1G
8|c|pike|FAILED|2024-03-04T10:00:00|1-00:00:00|4|
";

#[test]
fn a_dump_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(DUMP.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let forms = [
        ("plain", DUMP.into()),
        ("gzip, joined", gzip.repeat(2)),
        ("zstd", zstd::encode_all(DUMP.as_bytes(), 1).unwrap()),
        ("under a prompt", format!("wren@login:~$ sacct -P\n\n{DUMP}wren@login:~$ \n").into_bytes()),
        ("under a title", format!("March 2024|||||||\n|||||||\n{DUMP}").into()),
        ("in Markdown", format!("```text\n{DUMP}```\n").into()),
        ("bare carriage returns", DUMP.replace('\n', "\r").into()),
        (
            "comma and space",
            DUMP.replace("a, b", "\"a, b\"").replace("pike", "\"pike\"").replace('|', ", ").into(),
        ),
        ("joined files with byte-order marks", format!("\u{feff}{DUMP}\u{feff}\n\u{feff}{DUMP}").into()),
        ("a mark under a prompt", format!("$ cat dump\n\u{feff}{DUMP}").into()),
        ("names in words", DUMP.replace("JobID", "Job ID").replace("MaxRSS", "Max RSS").into()),
        ("spreadsheet", DUMP.replace("a, b", "\"a, b\"").replace('|', ",").replace('\n', "\r\n").into()),
        (
            "semicolons",
            DUMP.replace('|', ";").replace("04T", "04 ").to_lowercase().replace("04t", "04 ").into(),
        ),
        (
            "UTF-16",
            format!("\u{feff}{}", DUMP.replace('|', "\t"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
    ];
    let expected = json!([["7", "a, b", 600, 1 << 30], ["8", "c", 86_400, null]]);
    for (form, bytes) in forms {
        let stdin = fs::File::open(sandbox.write("dump", bytes)).unwrap();
        let ran = Ran::from(
            sandbox.command(&["jobs", "--data", "-", "--format", "json"]).stdin(stdin).output().unwrap(),
        );
        let rows: Vec<Value> = serde_json::from_str(&ran.succeeded().stdout).unwrap();
        assert_eq!(pick(&rows, "job_id,name,elapsed_s,peak_mem_bytes"), expected, "{form}");
        assert_eq!(pick(&rows, "user"), json!([["wren"], ["pike"]]), "{form}");
    }
}

#[test]
fn bad_input_is_named_and_the_rest_is_kept_unless_strict() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.psv", format!("{DUMP}9|d|wren|COMPLETED|2024-03-04T11:00:00|soon|1|\n"));
    sandbox.typed("import --strict bad.psv").failed_with(1, "nothing was taken");
    assert!(!sandbox.path("store").exists());
    let ran = sandbox.typed("import bad.psv").failed_with(1, "bad.psv:5: skipped: Elapsed is \"soon\"");
    assert_eq!(ran.stdout, "2 added, 0 updated, 0 unchanged, 1 skipped\n");

    sandbox.write("no-id.psv", "User|State\nwren|FAILED\n");
    sandbox.typed("import no-id.psv").failed_with(1, "sacct -a -D -P");
    sandbox.write("old-mac.psv", [DUMP, &DUMP.replace('\n', "\r")].concat());
    sandbox.typed("import old-mac.psv").failed_with(1, "bare carriage return");
    sandbox.write("huge.psv", format!("JobID|JobName\n1|{}\n", "x".repeat(5 << 20)));
    sandbox.typed("import huge.psv").failed_with(1, "limit of 4 MiB");
    sandbox.typed("jobs -A moss").failed_with(1, "lack: Account");
}

#[test]
fn an_interrupted_import_is_finished_by_the_next() {
    let sandbox = Sandbox::new();
    let rows: String = (1..=12_000).map(|id| format!("{id}|COMPLETED|00:01:00|1\n")).collect();
    let dump = format!("JobID|State|Elapsed|AllocCPUS\n{rows}");
    sandbox.inbox().create().unwrap();
    let mut import = sandbox.command(&["import", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    import.stdin.as_mut().unwrap().write_all(&dump.as_bytes()[..dump.len() * 2 / 3]).unwrap();
    // Reports work all the while.
    while sandbox.rows(&["jobs", "-n", "1"]).is_empty() {}
    import.kill().unwrap();
    import.wait().unwrap();
    sandbox.write("dump.psv", dump);
    assert!(!sandbox.stdout(&["import", "dump.psv"]).contains(" 0 unchanged"));
    assert_eq!(pick(&sandbox.rows(&["usage"]), "jobs,cpu_hours"), json!([[12_000, 200]]));
}

#[test]
fn stores_of_several_clusters_merge_with_their_measurements() {
    let (mut there, here) = (job("1", "pike", 0, 100, "cpu=2"), job("1", "wren", 0, 100, "cpu=1"));
    there.association.cluster = Some("far".into());
    let (other, sandbox) = (Sandbox::with([there.clone()]), Sandbox::with([here]));
    other.record([measured(&there, "batch", "n1", 150, 10)]);
    let import = || sandbox.stdout(&["import", other.path("store").to_str().unwrap()]);
    assert_eq!(
        [import(), import()],
        ["1 added, 0 updated, 0 unchanged, 0 skipped\n", "0 added, 0 updated, 1 unchanged, 0 skipped\n"]
    );
    assert_eq!(
        pick(&sandbox.rows(&["usage", "--by", "cluster"]), "cluster,cpu_efficiency"),
        json!([["far", 0.75], ["lab", null]])
    );
}

/// Two runs of a requeued array task and a reused id, as the plugins and sacct tell of them over time.
fn evidence() -> Vec<sledger_record::Record> {
    use sledger_record::{Seconds, State, Witness};
    let mut first = job("400_1", "wren", 0, 100, "cpu=2");
    (first.id.raw, first.outcome.state) = (Some(403), Some(State::Requeued));
    let mut second = job("400_1", "wren", 200, 100, "cpu=2");
    second.id.raw = Some(403);
    let reused = job("403", "pike", 900_000, 50, "cpu=1");
    let mut records =
        vec![measured(&first, "batch", "n1", 10, 1).into(), measured(&second, "batch", "n1", 20, 2).into()];
    records.push(measured(&second, "0", "n2", 40, 4).into());
    for run in [first, second, reused] {
        let mut from_sacct = sledger_record::JobRecord { witness: Witness::Sacct, ..run.clone() };
        from_sacct.id.raw = from_sacct.id.raw.filter(|_| from_sacct.id.part.is_none());
        from_sacct.usage.cpu = Some(sledger_record::Millis(5000));
        let mut running = from_sacct.clone();
        (running.outcome.state, running.outcome.end, running.outcome.elapsed) =
            (Some(State::Running), None, Some(Seconds(3)));
        records.extend([run.into(), from_sacct.into(), running.into()]);
    }
    records
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn records_merge_in_any_order_and_any_number_of_times(
        order in vec(0..12_usize, 0..12).prop_flat_map(|again| Just([again, (0..12).collect()].concat()).prop_shuffle()),
        at_once in 1..5_usize,
    ) {
        let (sandbox, records) = (Sandbox::new(), evidence());
        for part in order.chunks(at_once) {
            sandbox.record(part.iter().map(|index| records[*index].clone()));
            sandbox.stdout(&["usage"]);
        }
        let expected = json!([["400_1", 0, "REQUEUED", 10], ["400_1", 1, "COMPLETED", 60], ["403", 0, "COMPLETED", 5]]);
        prop_assert_eq!(pick(&sandbox.rows(&["jobs"]), "job_id,attempt,state,cpu_used_s"), expected);
    }

    #[test]
    fn names_of_any_characters_stay_whole(names in vec("([|\n\t ,;\"'=\\\\0-9a-c.]|\\PC){1,12}", 1..30)) {
        // Only here is the text ambiguous: a spreadsheet would have put those quotes there.
        let names: Vec<_> = names.into_iter().filter(|name| !(name.starts_with('"') && name.ends_with('"'))).collect();
        let rows = names.iter().zip(1..).map(|(name, id)| format!("{id}|{name}|wren|COMPLETED|00:00:{id:02}\n"));
        let sandbox = Sandbox::new();
        sandbox.write("dump", format!("JobID|JobName|User|State|Elapsed\n{}", rows.collect::<String>()));
        let expected: Value = names.iter().zip(1..).map(|(name, id)| json!([name, id])).collect();
        prop_assert_eq!(pick(&sandbox.rows(&["jobs", "--data", "dump"]), "name,elapsed_s"), expected);
    }
}
