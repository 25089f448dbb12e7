//! The pages' figures are right, and lead to their jobs.

use std::collections::BTreeSet;

use super::{
    Portal, found, headline, job_ids, link,
    site::{MARKUP, RUN_ID, pages, site},
};
use crate::{advise::run, support::*};

#[test]
fn every_count_leads_to_that_many_jobs_and_no_link_is_dead() {
    let sandbox = site();
    let (portal, mut seen, mut counts) = (Portal::start(&sandbox, &[]), BTreeSet::new(), 0);
    let count = r#"(?:<td class="number[^"]* (?:failed_)?jobs"[^>]*>|<dt>(?:Jobs|Failed runs|Runs)</dt><dd>)<a href=("/jobs[^>]*>[\d,]+)<"#;
    for page in pages().iter().map(|path| portal.page(path)) {
        for (url, jobs) in found(&page, count).iter().map(|found| found[1..].split_once("\">").unwrap()) {
            let list = portal.page(url);
            let listed = if list.contains("No job matches") { "0".into() } else { headline(&list, "Jobs") };
            assert_eq!(listed, jobs, "{url}");
            counts += 1;
        }
        // Of links that differ only in their values, one is followed.
        for url in found(&page, r#"href="(/[^"]*)""#) {
            if seen.insert(found(&url, r"([a-z_]+[=/?]|^/[a-z]+)").concat()) {
                portal.page(&url);
            }
        }
    }
    assert!(counts > 40 && seen.len() > 40, "{counts} {}", seen.len());
}

#[test]
fn a_users_page_has_their_totals_failures_and_advice() {
    use sledger_record::State::{Completed, Timeout};
    let days = (1..=6).flat_map(|day| run(day, "sim", Completed, HOUR, 2048));
    let sandbox = Sandbox::with(days.chain(run(7, "slow", Timeout, 10 * HOUR, 2048)));
    sandbox.write(
        "sledger.toml",
        "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.25",
    );
    let portal = Portal::start(&sandbox, &[]);
    let page = portal.page(&link(&portal.page("/"), "wren").unwrap());
    // Sixteen hours on eight CPUs, of which one and a half were busy, with 2G of 16G.
    let figures =
        ["Jobs", "Failed runs", "CPU hours", "CPU efficiency", "Cost"].map(|label| headline(&page, label));
    assert_eq!(figures, ["7", "1", "128", "19%", "32.00 EUR"]);
    assert_eq!(job_ids(&page), ["7", "7", "6", "5", "4", "3", "2"]);
    let advice = "#SBATCH --mem=2560M\n#SBATCH --time=02:30:00\n#SBATCH --cpus-per-task=2</pre>";
    for part in ["time limit", "2024-01-02: 8 CPU hours, 1.50 used", advice] {
        assert_contains(&page, part);
    }
    assert_contains(&portal.page("/jobs/3"), advice);
    let printed = sandbox.stdout(&["advise"]);
    advice.trim_end_matches("</pre>").lines().for_each(|line| assert_contains(&printed, line));
}

#[test]
fn a_job_shows_each_node_against_its_request_and_a_workflow_its_troubles() {
    let sandbox = site();
    let portal = Portal::start(&sandbox, &[]);
    let page = portal.page("/jobs/7001");
    assert_eq!(found(&page, "<h3>([^<]+)"), ["All nodes together", "node01", "node02"]);
    assert_eq!(found(&page, "CPUs busy <span>([^<]*)"), ["up to 14 of 16", "up to 7 of 8", "up to 7 of 8"]);
    assert_eq!(found(&page, "Memory <span>up to ([0-9]+)"), ["9", "6", "3"]);
    // Sixteen CPU hours at a cent each.
    assert_eq!(headline(&page, "Cost"), "0.16 EUR");

    let page = portal.page(&link(&portal.page("/jobs/7203"), "Its workflow run").unwrap());
    assert_contains(&page, RUN_ID);
    assert_eq!(
        ["Jobs", "Failed", "Cancelled", "Retries"].map(|label| headline(&page, label)),
        ["7", "1", "1", "1"]
    );
    assert_eq!(job_ids(&page)[..3], ["7202", "7206", "7205"]);
    // A phone leaves out the columns that are `minor`.
    assert_contains(&page, r#"class="number median_elapsed_s""#);
    let report = sandbox.typed("report").succeeded();
    assert!(report.stderr.contains("Wrote") && sandbox.read("report.html").contains(r#"<td class="user">"#));

    let page = portal.page("/jobs/7002");
    assert!(!page.contains("<b>") && found(&page, "<h1>([^<]*)")[0].contains(MARKUP));
    assert_eq!(
        job_ids(&portal.page(&format!("{}&period=all", link(&page, "Jobs of this name").unwrap()))),
        ["7002"]
    );
}

#[test]
fn a_servers_recent_budgets_are_right_and_give_way_to_changed_terms() {
    let mut spending = job("1", "wren", 0, 10 * HOUR, "cpu=10");
    spending.association.account = Some("vision".into());
    let sandbox = Sandbox::with([spending]);
    let set_budget = |amount: u32| {
        let rates = "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.25";
        sandbox.write("sledger.toml", format!("{rates}\n[accounts.vision]\nbudget = {amount}"));
    };
    set_budget(100);
    let _serving = crate::serve::Serving::start(&sandbox);
    let portal = Portal::start(&sandbox, &["--server", "./socket"]);
    for (amount, left) in [(100, ">75.00<"), (100, ">75.00<"), (100, ">75.00<"), (60, ">35.00<")] {
        set_budget(amount);
        assert_contains(&portal.page("/accounts"), left);
    }
}

#[test]
fn each_row_of_an_account_that_moved_leads_to_its_own_jobs() {
    let on = |day: i64| {
        crate::books::placed(job(&day.to_string(), "wren", day * 24 * HOUR, HOUR, "cpu=1"), "speech", "batch")
    };
    let sandbox = Sandbox::with([1, 2, 11, 12, 13].map(on));
    sandbox.write(
        "sledger.toml",
        "[accounts.speech]\nparent = 'cs'\nmoves = [{ from = 2024-01-10, parent = 'arts' }]",
    );
    let portal = Portal::start(&sandbox, &[]);
    let links = found(&portal.page("/accounts?period=2024-01"), r#"href="(/jobs[^"]*under=speech[^"]*)""#);
    let listed = Vec::from_iter(links.iter().map(|url| headline(&portal.page(url), "Jobs")));
    assert_eq!(listed, ["3", "2"]);
}
