//! `export --to xdmod` against the sacct command in Open XDMoD's manual, and the habits of its shredder.

use std::fs;

use sledger_record::State;

use crate::support::*;

const COLUMNS: &str = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,\
    Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName";

#[test]
fn the_rows_are_those_of_real_sacct_in_utc() {
    let (sandbox, path) = (Sandbox::new(), sample("slurm/24.11.5/sacct-ap-ALL-noconvert-D.psv"));
    sandbox.stdout(&["import", &path]);
    let ran = sandbox.typed("export --to xdmod --tz Asia/Tokyo -o -").succeeded();
    assert_contains(&ran.stderr, "2 runs left out: XDMoD takes no REQUEUED or RESIZING run");

    let dump = fs::read_to_string(path).unwrap();
    let rows = Vec::from_iter(dump.lines().map(|line| Vec::from_iter(line.split('|'))));
    let places =
        Vec::from_iter(COLUMNS.split(',').map(|name| rows[0].iter().position(|own| *own == name).unwrap()));
    for id in ["1", "3", "6_3", "9_1", "13", "24", "27"] {
        let row = rows.iter().find(|row| row.len() == rows[0].len() && row[places[0]] == id).unwrap();
        let expected = Vec::from_iter(places.iter().map(|place| row[*place])).join("|");
        assert!(ran.stdout.lines().any(|line| line == expected), "{expected} is not in:\n{}", ran.stdout);
    }
}

#[test]
fn ids_and_gpus_are_written_so_that_the_shredder_counts_them_rightly() {
    let mut component = job("7+1", "wren", 0, 60, "cpu=2,node=1,gres/gpu:a100=3,gres/gpu:v100=1");
    (component.id.raw, component.outcome.node_list) = (Some(8), Some("n1".into()));
    component.request.name = Some("a|b\nc".into());
    let (mut running, without_nodes) = (job("9", "wren", 0, 60, "cpu=1"), job("10", "wren", 0, 60, "cpu=1"));
    running.outcome.state = Some(State::Running);
    let sandbox = Sandbox::with([component.clone(), running, without_nodes]);
    let ran = sandbox.typed("export --to xdmod -o -").succeeded();
    let cells = Vec::from_iter(ran.stdout.trim_end().splitn(26, '|'));
    let allocated = "cpu=2,gres/gpu=4,gres/gpu:a100=3,gres/gpu:v100=1,node=1";
    assert_eq!([cells[0], cells[22], cells[25]], ["8", allocated, r"a|b\nc"]);
    assert_contains(&ran.stderr, "1 run left out: XDMoD needs");
    assert_contains(&ran.stderr, "1 run left out: XDMoD takes no job that is pending");

    component.association.cluster = Some("other".into());
    sandbox.record([component]);
    sandbox.typed("export --to xdmod -o log").failed_with(1, "choose one with --cluster");
    assert!(!sandbox.path("log").exists());
}
