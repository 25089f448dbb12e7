//! Nextflow's traces as a source of figures.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::*;

#[test]
fn a_trace_gives_its_own_figures_however_it_is_written() {
    let sandbox = Sandbox::with([job("2", "wren", 0, HOUR, "cpu=64")]);
    for (separator, id, row) in [
        ("\t", "nf-ab", "COMPLETED|4|8 GB|4h|30m|150.0%|1.5 GB"),
        (",", "nf-ab", "COMPLETED|4|8589934592|14400000|1800000|150.0|1610612736"),
        (";", "900", "completed|4.0|8,589934592E+09|14400000|29m 60s|150,0%|1,5 GB"),
    ] {
        let rows = String::from_iter((1..=6).map(|task| format!("{task}|{id}{task}|TRIM (s{task})|{row}\n")));
        let header = "task_id|native_id|name|status|cpus|memory|time|realtime|%cpu|peak_rss";
        sandbox.write("trace", format!("{header}\n{rows}").replace('|', separator));
        assert_eq!(
            pick(
                &sandbox.rows(&["nextflow", "trace"])[1..2],
                "job_id,cpus,elapsed_s,cpu_used_s,peak_mem_bytes,source"
            ),
            json!([[format!("{id}2"), 4, 1800, 2700, 3 << 29, "nextflow"]])
        );
        // 1.25 × 1.5G
        assert_eq!(
            pick(&sandbox.rows(&["advise", "trace"]), "name,runs,mem_bytes"),
            json!([["TRIM", 6, 1920 << 20]])
        );
    }
    sandbox.write(
        "trace",
        "task_id,native_id,name,realtime,peak_rss\n1,2,TRIM,50m,1 GB\n2,nf-c,TRIM,soon,1 GB\n",
    );
    assert_eq!(
        pick(&sandbox.rows(&["nextflow", "trace"])[..1], "cpus,elapsed_s,peak_mem_bytes"),
        json!([[64, 3600, 1 << 30]])
    );
    let ran = sandbox.typed("nextflow trace").succeeded();
    assert_contains(&ran.stderr, "line 3: realtime cannot be \"soon\"");
}

/// The memory that is held and not used, over the time of each task. One that fails wastes its whole attempt too.
#[test]
#[ignore = "needs SLEDGER_CORPUS: scripts/test corpus"]
fn advice_from_half_of_the_tasks_of_public_pipelines_suits_the_other_half() {
    let (mut wasted, mut by_users, mut failed, mut tasks) = (0.0, 0.0, 0, 0);
    for pipeline in ["chipseq", "eager", "iwd"] {
        let path = corpus(&format!("nextflow/trace_{pipeline}.csv.gz"));
        let text = std::io::read_to_string(sledger_site::input::open_text(path.as_ref()).unwrap()).unwrap();
        let (header, mut random) = (text.lines().next().unwrap(), fastrand::Rng::with_seed(1));
        let cell = |line: &str, name: &str| {
            line.split(',')
                .nth(header.split(',').position(|title| title == name).unwrap())
                .unwrap()
                .to_owned()
        };
        let mut processes = BTreeMap::<_, Vec<&str>>::new();
        text.lines().skip(1).for_each(|line| processes.entry(cell(line, "process")).or_default().push(line));
        processes.values_mut().for_each(|lines| random.shuffle(lines));
        let known = processes.values().flat_map(|lines| &lines[..lines.len() / 2]).copied();
        let sandbox = Sandbox::new();
        sandbox.write("half.csv", Vec::from_iter([header].into_iter().chain(known)).join("\n"));
        let advice = sandbox.rows(&["advise", "half.csv"]);

        let (mut own, mut seconds, mut lost) = ([0.0; 2], 0.0, 0.0);
        for (process, lines) in &processes {
            let advised = |field: &str| advice.iter().find(|row| row["name"] == *process)?[field].as_f64();
            for line in &lines[lines.len() / 2..] {
                let [asked, peak, time] =
                    ["memory", "peak_rss", "realtime"].map(|it| cell(line, it).parse().unwrap_or(0.0));
                let (memory, as_asked) =
                    (advised("mem_bytes").unwrap_or(asked), f64::max(asked - peak, 0.0) * time);
                let fails = peak > memory && memory != asked;
                own[0] += if fails { memory * time + as_asked } else { (memory - peak).max(0.0) * time };
                own[1] += as_asked;
                (failed, tasks, seconds) = (failed + u32::from(fails), tasks + 1, seconds + time / 1e3);
                lost +=
                    advised("time_limit_s").filter(|limit| time / 1e3 > *limit).map_or(0.0, |_| time / 1e3);
            }
        }
        println!(
            "{pipeline}: {:.3} of the users' waste, {:.4} of the hours lost",
            own[0] / own[1],
            lost / seconds
        );
        assert!(lost <= 0.01 * seconds, "{pipeline}: {lost} of {seconds}");
        (wasted, by_users) = (wasted + own[0], by_users + own[1]);
    }
    println!("in all: {:.3} of the users' waste, and {failed} of {tasks} fail", wasted / by_users);
    assert!(wasted <= 0.3 * by_users && failed * 200 <= tasks);
}
