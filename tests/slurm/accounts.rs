//! Slurm's tree, coordinators and `GrpTRESMins`, against sacctmgr and sshare.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{Cluster, STORE, Slurm, wait_for};

on_each_slurm!(the_tree_its_coordinators_and_its_limits_are_slurms);

/// carol is a member of genomics, and the coordinator of cs.
const SITE: &str = "
sacctmgr -i modify qos high set UsageFactor=600
sacctmgr -i add account science
sacctmgr -i add account cs parent=science GrpTRESMins=cpu=6000,mem=9000000
sacctmgr -i add account bio parent=science
sacctmgr -i modify account vision set parent=cs
sacctmgr -i add coordinator account=cs names=carol
sacctmgr -i add user bob account=bio
sacctmgr -i add coordinator account=bio names=bob
echo 'socket = \"/tmp/sledger.socket\"' >>/etc/slurm/sledger.toml
setpriv --reuid slurm --regid slurm --clear-groups setsid --fork sledger serve </dev/null &>/srv/log/server.log
";

fn the_tree_its_coordinators_and_its_limits_are_slurms(slurm: Slurm) {
    let settings =
        ["PriorityType=priority/multifactor", "PriorityDecayHalfLife=0", "PriorityUsageResetPeriod=NONE"];
    let options =
        Vec::from_iter(settings.iter().flat_map(|setting| ["--conf", setting]).chain(["--accounting"]));
    let cluster = Cluster::start(slurm, &options);
    cluster.run(SITE);
    cluster.wait_until("test -S /tmp/sledger.socket && sshare -nP -A cs -o GrpTRESMins | grep cpu=6000");
    // Nothing has been imported, so the server has asked for itself.
    wait_for("the tree", || cluster.run_as("carol", "sledger accounts").contains("vision").then_some(()));
    let rows = |user: &str, arguments: &str, fields: &[&str]| {
        let rows: Vec<Value> =
            serde_json::from_str(&cluster.run_as(user, &format!("sledger {arguments} --format json")))
                .unwrap();
        let cell = |value: &Value| value.as_str().map_or(value.to_string().replace("null", ""), String::from);
        BTreeSet::from_iter(
            rows.iter().map(|row| Vec::from_iter(fields.iter().map(|field| cell(&row[field]))).join("|")),
        )
    };
    let assert_has_slurms_tree = || {
        let listed = cluster.run("sacctmgr -nP show assoc format=User,Account,ParentName | sed -n 's/^|//p'");
        assert_eq!(
            rows("root", "accounts -S now", &["account", "parent"]),
            listed.lines().map(String::from).collect()
        );
    };
    let ran = |options: &str| {
        let id = cluster.sbatch("alice", &format!("--wait {options} --mem 300M --wrap 'sleep 2'"));
        cluster.wait_until(&format!("sacct -nX -j {id} -o State | grep COMPLETED"));
        id
    };
    assert_has_slurms_tree();

    // The usage factor makes Slurm count minutes where the job ran for seconds.
    let (before, _elsewhere) = (ran("-A vision --qos high"), ran("-A overcap"));
    let counted = wait_for("sshare", || {
        let raw = cluster.run("sshare -nP -A cs -o GrpTRESRaw");
        let of = |tres| raw.split([',', '\n']).find_map(|item| item.strip_prefix(tres)?.parse::<f64>().ok());
        of("cpu=").zip(of("mem=")).filter(|(cpu, _)| *cpu >= 20.0)
    });
    cluster.run("sledger import");
    let budgets = cluster.report("accounts --budgets");
    for (unit, minutes, limit, counted) in
        [("cpu_hours", 60.0, 6e3, counted.0), ("mem_gib_hours", 61_440.0, 9e6, counted.1)]
    {
        let row = budgets.iter().find(|row| row["budget_unit"] == unit).unwrap();
        let found = ["budget", "budget_used", "budget_left"]
            .map(|field| (row[field].as_f64().unwrap() * minutes).round());
        assert_eq!(found, [limit, counted, limit - counted], "{unit}");
    }
    let seen_by = |user| rows(user, "jobs", &["job_id"]);
    assert_eq!([seen_by("carol"), seen_by("bob")], [[before.clone()].into(), BTreeSet::new()]);
    assert_eq!(
        rows("carol", "accounts --under cs", &["account", "jobs"]),
        ["cs|1".into(), "vision|1".into()].into()
    );
    assert_eq!(
        ["carol", "alice"].map(|user| rows(user, "accounts --budgets", &["budget_unit"]).len()),
        [2, 0]
    );

    cluster.run("sleep 1; sacctmgr -i modify account vision set parent=bio; sledger import; sleep 1");
    let after = ran("-A vision");
    assert_has_slurms_tree();
    assert_eq!([seen_by("carol"), seen_by("bob")], [[before.clone()].into(), [after.clone()].into()]);
    for (top, job) in [("cs", &before), ("bio", &after)] {
        let due = cluster.run(&format!("sacct -nXP -j {job} -o CPUTimeRAW")).parse::<f64>().unwrap();
        let hours = cluster.report(&format!("accounts --under {top}"))[0]["cpu_hours"].as_f64().unwrap();
        assert_eq!((hours * 3600.0).round(), due, "{top}");
    }

    cluster.run("sacctmgr -i remove coordinator account=cs names=carol; sledger import");
    assert_eq!(seen_by("carol"), BTreeSet::new());

    // slurmdbd now shows alice only her own accounts and those above them.
    cluster
        .run("echo PrivateData=users,accounts >>/srv/etc/slurmdbd.conf; kill -HUP $(</srv/log/slurmdbd.pid)");
    // From 26.05 `sacctmgr show config` does not tell.
    cluster.wait_until("seen=$(runuser -u alice -- sacctmgr -nP show assoc); [[ $seen != *genomics* ]]");
    cluster.run(&format!("sledger backup /home/alice/copy --store {STORE}; chown -R alice /home/alice/copy"));
    cluster.run_as("alice", "sledger import --store copy");
    assert!(rows("alice", "accounts --store copy -S now", &["account", "parent"]).contains("genomics|root"));
}
