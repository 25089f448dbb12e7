//! Periods and money on the pages.

use jiff::{ToSpan, civil::Date};

use super::{Portal, caveats, found, headline, link, tables::*};
use crate::{books::placed, support::*};

const RATE: &str = "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1\n";

fn hour_on(id: u32, day: Date, account: &str) -> sledger_record::JobRecord {
    let start = day.duration_since(jiff::civil::date(2024, 1, 1)).as_secs();
    placed(job(&id.to_string(), "wren", start, HOUR, "cpu=1"), account, "batch")
}

#[test]
fn named_periods_are_offered_include_their_last_day_and_stay_between_tabs() {
    let first = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).date().first_of_month();
    let days = [first - 1.month() - 1.day(), first - 1.month(), first - 1.day()];
    let sandbox = Sandbox::with((1..).zip(days).map(|(id, day)| hour_on(id, day, "vision")));
    let portal = Portal::start(&sandbox, &[]);
    let page = portal.page("/jobs");
    assert!(["This month", "Last quarter", "This year"].iter().all(|name| link(&page, name).is_some()));
    let page = portal.page(&link(&page, "Last month").unwrap());
    assert_eq!(headline(&page, "CPU hours"), "2");
    assert_eq!(link(&page, "Accounts").unwrap(), "/accounts?period=last-month");
    assert_eq!(sandbox.rows(&["usage", "--period", "last-month"])[0]["cpu_hours"], 2);

    let (from, to) = (days[1], days[2]);
    for query in [
        format!("since={from}&to={to}"),
        format!("since={from}&until={first}"),
        format!("month={}", from.strftime("%Y-%m")),
    ] {
        let page = portal.page(&format!("/accounts?{query}"));
        assert_eq!(headline(&page, "CPU hours"), "2", "{query}");
        assert!(!caveats(&page).concat().contains("address"), "{query}");
        assert!(
            query.starts_with("month") || found(&page, r#"name="to" value="([^"]*)""#) == [to.to_string()]
        );
    }
}

#[test]
fn an_account_costs_what_its_statement_says_in_any_period_and_any_zone() {
    // An hour before and an hour after midnight in Tokyo, which is 15:00 on the host.
    let at_the_turn = placed(job("1", "wren", (30 * 24 + 14) * HOUR, 2 * HOUR, "cpu=1"), "vision", "batch");
    let sandbox = Sandbox::with([at_the_turn, hour_on(2, jiff::civil::date(2024, 6, 5), "vision")]);
    sandbox.write("sledger.toml", format!("timezone = 'Asia/Tokyo'\n{RATE}[accounts.vision]\nparent = 'cs'"));
    let portal = Portal::start(&sandbox, &[]);
    for (period, cost) in [("2024-01", "1.00"), ("2024", "3.00")] {
        let page = portal.page(&format!("/accounts?under=vision&period={period}"));
        let statement = portal.page(&link(&page, "Statement").unwrap());
        assert_eq!([headline(&page, "Cost"), headline(&statement, "Total")], [cost; 2]);
        assert_contains(&exports(section(&page, "accounts"))[1][0], "--tz Asia/Tokyo");
        assert_eq!(found(&page, ">Up to ([^<]*)"), ["cs"]);
        for command in ["accounts", "usage", "statement"] {
            assert_eq!(
                sandbox.rows(&[command, "--under", "vision", "--period", period])[0]["cost"].as_f64(),
                cost.parse().ok()
            );
        }
    }
    // The account above has no jobs of its own, and a filter leaves it without a row.
    assert!(
        found(&portal.page("/accounts?under=cs&account=vision&period=2024"), ">Up to ([^<]*)").is_empty()
    );
}

#[test]
fn a_budget_says_if_it_has_ended_or_is_overspent_and_leads_to_its_spending() {
    let day = jiff::civil::date(2024, 3, 5);
    let sandbox = Sandbox::with(
        (1..).zip(["ended", "open", "over", "over"]).map(|(id, account)| hour_on(id, day, account)),
    );
    let budgets = "[accounts.ended]\nbudget = 9\nfrom = 2024-01-01\nuntil = 2024-07-01\n\
                   [accounts.open]\nbudget = 9\n[accounts.over]\nbudget = 1.5";
    sandbox.write("sledger.toml", format!("{RATE}{budgets}"));
    let portal = Portal::start(&sandbox, &[]);
    let page = portal.page("/accounts");
    let mut seen = Vec::new();
    for row in rows(&page).iter().filter(|row| row[0].field == "account") {
        let cell = |field: &str| row.iter().find(|cell| cell.field == field).unwrap();
        let statement = portal.page(cell("budget_used").link.as_ref().unwrap());
        assert_eq!(headline(&statement, "Total"), cell("budget_used").text);
        seen.push(format!("{} {}", cell("budget_state").text, cell("budget_left").text));
    }
    assert_eq!(seen, ["ended -", "open 8.00", "overspent -0.50"]);
    assert_contains(&page, r#"<span class="badge bad">overspent"#);
    let table = sandbox.stdout(&["accounts", "--budgets"]);
    assert!(table.contains("overspent") && table.matches("8.00").count() == 1, "{table}");
}

#[test]
fn an_empty_period_and_a_wrong_setting_are_called_what_they_are() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let portal = Portal::start(&sandbox, &[]);
    let page = portal.page("/cluster?period=2020");
    assert!(page.contains("No job ran in this period") && !page.contains("sacct"), "{page}");
    assert_contains(&portal.page("/"), "data-refresh=");
    sandbox.write("sledger.toml", "[accounts.vision]\nbudget = 'much'");
    let page = portal.get("/accounts").body;
    assert!(page.contains("sledger.toml") && !page.contains("not answering"), "{page}");
}

#[test]
fn the_first_pages_links_name_its_user() {
    let me = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).unwrap().unwrap().name;
    let sandbox = Sandbox::with([job("1", &me, 0, 60, "cpu=1"), job("2", "wren", 0, 60, "cpu=1")]);
    let page = Portal::start(&sandbox, &[]).page("/");
    assert_eq!(headline(&page, "Jobs"), "1");
    assert!(
        link(&page, "All jobs").unwrap().contains(&format!("user={me}"))
            && !page.contains("me=1")
            && !page.contains("--me")
    );
}
