//! `books enforce`, against slurmdbd and the scheduler.

use serde_json::{Value, json};

use crate::harness::{Cluster, STORE, Slurm, wait_for};

on_each_slurm!(an_account_that_runs_out_waits_until_a_deposit_and_keeps_its_limits);

/// A CPU costs 1.00 a second. vision is below cs, which has a limit of its own.
const SITE: &str = r#"
sacctmgr -i add account cs GrpJobs=5 GrpTRESRunMins=energy=900000
sacctmgr -i modify account vision set parent=cs
sacctmgr -i modify qos normal set Flags=DenyOnLimit
cat >/tmp/sendmail <<'END'
#!/bin/sh
grep -E '^(To|Subject):' | tr -d '\r' | sort | paste -s >>/tmp/mails
END
chmod 755 /tmp/sendmail; install -m 666 /dev/null /tmp/mails
cat >/etc/slurm/sledger.toml <<'END'
#enforce_budgets = true
[mail]
from = "hpc@example.org"
sendmail = "/tmp/sendmail"
[[billing.rates]]
from = 2020-01-01
cpu_hour = 3600
[accounts.cs]
budget = 2
[accounts.genomics]
budget = 1000000
END
"#;

/// All that slurmdbd has of the associations, and the limits as the controller has them.
const SETTINGS: &str = r"sacctmgr -nP show assoc; sacctmgr -nP show account
    scontrol show assoc_mgr flags=assoc | grep -E 'Grp(Jobs|TRESRunMins)=' | sed -E 's/\([0-9]+\)//g' | sort";

fn an_account_that_runs_out_waits_until_a_deposit_and_keeps_its_limits(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    cluster.run(SITE);
    cluster.wait_until("scontrol show assoc_mgr flags=assoc | grep 'GrpJobs=5'");
    let enforce = |options: &str| {
        // As the timer runs it.
        let line = format!(
            "setpriv --reuid slurm --regid slurm --clear-groups sledger books enforce {options} --format json"
        );
        let rows: Vec<Value> = serde_json::from_str(&cluster.run(&line)).unwrap();
        Value::from_iter(rows.iter().map(|row| json!([row["account"], row["action"], row["grp_jobs"]])))
    };
    let limit = || cluster.run("sacctmgr -nP show assoc account=cs format=GrpJobs");
    let mails = || cluster.run("sort /tmp/mails; : >/tmp/mails");
    let to_members = |news: &str| {
        ["alice", "bob"]
            .map(|user| format!("Subject: Slurm on lab: The budget of cs {news}\tTo: {user}"))
            .join("\n")
    };
    let before = cluster.run(SETTINGS);

    let running = cluster.sbatch("alice", "-A vision --mem 50M --wrap 'sleep 900'");
    cluster.wait_for_state(&running, "RUNNING");
    wait_for("the budget to be spent", || (enforce("--dry-run") == json!([["cs", "hold", 5]])).then_some(()));
    assert!(
        cluster
            .run("! sledger books enforce 2>&1")
            .contains("until /etc/slurm/sledger.toml has `enforce_budgets")
    );
    assert_eq!(cluster.run(SETTINGS), before);

    cluster.run("sledger backup /tmp/copy; sed -i 's/^#enforce/enforce/' /etc/slurm/sledger.toml");
    assert_eq!([enforce(""), enforce("")], [json!([["cs", "hold", 5]]), json!([["cs", "keep", 5]])]);
    assert_eq!(mails(), to_members("is spent, so its new jobs wait"));
    cluster.wait_until("scontrol show assoc_mgr flags=assoc | grep 'GrpJobs=0'");
    let held = cluster.sbatch("bob", "-A vision --mem 50M --wrap true");
    cluster.sbatch("carol", "--wait --mem 50M --wrap true");
    cluster.wait_until(&format!("sledger job {held}"));
    let why = wait_for("its reason", || {
        let row = cluster.report(&format!("job {held}")).pop()?;
        (row["reason"] == "AssocGrpJobsLimit").then(|| row["why"].clone())
    });
    assert_eq!(why, "It waits because the budget of the account cs is spent.");

    // The store is restored to a time before the hold, and knows nothing of it.
    cluster.run(&format!("rm {STORE}/ledger.db*; install -o slurm -m 600 /tmp/copy/ledger.db {STORE}"));
    assert_eq!(enforce(""), json!([["cs", "keep", 5]]));
    mails();
    cluster.run("sleep 1; sledger books deposit cs 100000 --reason 'Grant extended'");
    assert_eq!([enforce(""), enforce("")], [json!([["cs", "release", 5]]), json!([])]);
    cluster.wait_until(&format!("sacct -nX -j {held} -o State | grep COMPLETED"));
    assert_eq!(mails(), to_members("no longer holds its jobs"));
    assert_eq!(cluster.run(SETTINGS), before);
    assert_eq!(cluster.run(&format!("squeue -h -j {running} -o %T")), "RUNNING");

    // What an admin sets during a hold is what the release puts back, whether or not a run comes between.
    let set_budget =
        |amount: u32| cluster.run(&format!("sed -i '$s/.*/budget = {amount}/' /etc/slurm/sledger.toml"));
    let limit_of_genomics =
        || cluster.run("sacctmgr -nP show assoc account=genomics format=GrpJobs,GrpTRESRunMins | head -1");
    for (set, kept, has_run) in [
        ("0", json!(0), false),
        ("7", json!(7), true),
        ("7", json!(7), true),
        ("0", json!(0), true),
        ("-1", json!(null), false),
    ] {
        set_budget(0);
        assert_eq!(enforce("")[0][1], "hold");
        cluster.run(&format!("sacctmgr -i modify account genomics set GrpJobs={set}"));
        if has_run {
            assert_eq!(
                [enforce(""), enforce("")],
                ["hold", "keep"].map(|action| json!([["genomics", action, kept]]))
            );
            assert!(limit_of_genomics().starts_with("0|pages="));
        }
        set_budget(1_000_000);
        assert_eq!(enforce(""), json!([["genomics", "release", kept]]));
        assert_eq!(limit_of_genomics(), format!("{}|", set.replace("-1", "")));
    }
    assert_eq!(limit(), "5");
    assert_eq!(cluster.run(SETTINGS), before);
}
