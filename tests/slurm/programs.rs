//! Each program of a script gets its own CPU time and memory, whatever else the script does.

use crate::{
    harness::{STORE, Slurm},
    loads::{MIB, assert_near, cluster_with_load, node_records, settle},
};

/// Each load ends at a moment of its own between two samples, and prints the CPU time that it has used.
const SCRIPT: &str = r#"
for name in alpha beta gamma; do ln -s /srv/bin/load $name; done
sbatch --quiet -J script --mem 1G --wrap '
    sleep 3
    ./alpha work 300 10.2 1 2>alpha.ms
    ./beta work 100 10.7 1 2>beta.ms | ./gamma work 200 11.1 2 2>gamma.ms
    load swarm 10000
    load rename "$(printf "<b>\033[2J\n&")" 3'
"#;

#[test]
fn the_programs_of_a_script_are_told_apart() {
    let cluster = cluster_with_load(Slurm::Host, &[]);
    cluster.run_as("alice", SCRIPT);
    settle(&cluster);
    let record = node_records(&cluster).remove(0);
    let programs = cluster.report("job 1 --programs");
    let program = |name: &str| programs.iter().find(|row| row["program"] == name).expect(name);
    for (name, mib) in [("alpha", 300.0), ("beta", 100.0), ("gamma", 200.0)] {
        let seconds = cluster.run(&format!("cat /home/alice/{name}.ms")).parse::<f64>().unwrap() / 1000.0;
        assert_near(program(name), "cpu_used_s", seconds, seconds * 0.05);
        assert_near(program(name), "peak_mem_bytes", mib * MIB, mib * MIB * 0.03);
        assert_near(program(name), "elapsed_s", 11.0, 2.0);
    }
    let total: f64 = programs.iter().map(|row| row["cpu_used_s"].as_f64().unwrap()).sum();
    assert_near(&cluster.report("jobs")[0], "cpu_used_s", total, 0.02);
    assert!(program("other")["cpu_used_s"].as_f64() > Some(0.5) && record.size() < 700, "{record:?}");

    program("<b>\x1b[2J\n&");
    let page = cluster.run("sledger job 1 --plot /tmp/use.svg && cat /tmp/use.svg");
    assert!(page.contains("─  alpha\n") || page.contains("   alpha\n"), "{page}");
    assert!(page.contains(">&lt;b&gt;\\u{1b}[2J\\n&amp;<") && !page.contains('\x1b'), "{page}");

    // slurmstepd reads plugstack.conf anew for each step.
    cluster.run(&format!(
        "echo 'optional spank_sledger.so store={STORE} programs=no' >/etc/slurm/plugstack.conf"
    ));
    cluster.run_as("alice", "srun ./alpha hold 50 2");
    settle(&cluster);
    let unnamed = cluster.report("job 2").remove(0);
    assert!(unnamed["program"].is_null() && unnamed["programs"][0].is_null(), "{unnamed}");
    assert_near(&unnamed, "peak_mem_bytes", 50.0 * MIB, 5.0 * MIB);
}
