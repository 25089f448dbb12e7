use std::process::Stdio;

use serde_json::json;

use crate::support::*;

fn named(names: &[&str]) -> Sandbox {
    Sandbox::with(names.iter().zip(1..).map(|(name, id)| {
        let mut job = job(&id.to_string(), "wren", id, 1, "cpu=1");
        job.request.name = Some((*name).into());
        job
    }))
}

#[test]
fn names_stay_text_in_every_format() {
    let names = ["=1+1", "a,\"b\"\nc", "\x1b[2J\u{9b}", "<b>|*x*", "tab\there\\"];
    let sandbox = named(&names);
    let list = |format| sandbox.stdout(&["jobs", "-o", "name", "--format", format]);

    assert_eq!(pick(&sandbox.rows(&["jobs"]), "name"), json!(names.map(|name| [name])));
    let cells: Vec<String> = csv::Reader::from_reader(list("csv").as_bytes())
        .records()
        .map(|row| row.unwrap()[0].into())
        .collect();
    assert_eq!(cells, ["'=1+1", names[1], r"\u{1b}[2J\u{9b}", names[3], names[4]]);
    assert_eq!(
        list("tsv").lines().collect::<Vec<_>>(),
        ["name", "'=1+1", r#"a,"b"\nc"#, r"\u{1b}[2J\u{9b}", names[3], r"tab\there\\"]
    );
    assert_contains(&list("markdown"), r"| &lt;b>\|\*x\* |");
    for output in ["table", "csv", "tsv", "json", "markdown"]
        .map(list)
        .into_iter()
        .chain([sandbox.stdout(&["job", "3"])])
    {
        assert!(!output.contains(['\x1b', '\u{9b}']), "{output:?}");
    }
}

#[test]
fn no_rows_is_still_a_well_formed_answer() {
    let sandbox = named(&["a"]);
    assert_eq!(sandbox.rows(&["jobs", "-u", "nobody"]).len(), 0);
    assert_eq!(
        sandbox.stdout(&["jobs", "-u", "nobody", "-o", "job_id,name", "--format", "csv"]),
        "job_id,name\n"
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = named(&["a"; 2000]);
    for format in ["csv", "json"] {
        let mut command = sandbox.command(&["jobs", "--format", format]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(Ran::from(child.wait_with_output().unwrap()).succeeded().stderr, "");
    }
}
