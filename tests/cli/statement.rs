//! `sledger statement`

use serde_json::json;

use crate::{
    books::{RATES, placed, site},
    support::*,
};

#[test]
fn a_statement_has_its_period_users_rates_and_total() {
    let sandbox = site();
    let text = sandbox.typed("statement -A vision --month 2024-02").succeeded().stdout;
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    for line in [
        "Period 2024-02-01 to 2024-02-29 inclusive, UTC",
        "Total 51.27 EUR",
        "pike 1 40.00 20.00 80.00 125.00 41.25",
        "wren 1 40.00 0.00 20.00 40.00 10.02",
        "general 2024-02-01 CPU hours 40.0000 0.25 10.00",
        "general 2024-02-01 GiB hours 20.0000 0.001 0.02",
        "partition GPU 2024-01-02 GPU hours 20.0000 2.00 40.00",
        "partition GPU 2024-01-02 billing hours 125.0000 0.01 1.25",
    ] {
        assert!(lines.iter().any(|own| own == line), "{line} is not in:\n{text}");
    }
    assert!(!text.contains("not priced") && !text.contains("Provisional"), "{text}");

    let all_time = sandbox.stdout(&["statement", "-A", "vision"]);
    assert_contains(&all_time, "Period    2024-01-01 22:00:00 to ");
    assert_contains(&all_time, "20.0 CPU hours are not priced: no rate covers them");
    assert_contains(&sandbox.typed("statement -A vision --month this").stdout, "the period is not over");
    assert_eq!(
        pick(
            &sandbox.rows(&["statement", "-A", "vision,speech", "-S", "2024-02", "-E", "2024-03"]),
            "account,user,currency,cost"
        ),
        json!([
            ["speech", "lark", "EUR", 2.0],
            ["vision", "pike", "EUR", 41.25],
            ["vision", "wren", "EUR", 10.02]
        ])
    );
}

#[test]
fn mistakes_are_refused() {
    let sandbox = site();
    sandbox.typed("statement").failed_with(2, "name the account with -A");
    sandbox.typed("statement -A vision -o vision.pdf").failed_with(2, "FILE.html");
    sandbox.typed("statement -A vision --month March").failed_with(2, "such as 2026-03");
    sandbox.typed("statement -A vision --at 2024-02-10").failed_with(2, "in place of --at");
    for line in ["-A visoin --format csv", "-A speech,visoin", "--under visoin --month 2024-02"] {
        let ran = sandbox.typed(&format!("statement {line}"));
        assert_eq!(ran.failed_with(1, "there is no account \"visoin\"; the nearest is vision").stdout, "");
    }
    assert_contains(
        &sandbox.typed("statement -A vision --month 2023-01 --format csv").stderr,
        "no job matches",
    );
    sandbox.write("sledger.toml", "");
    assert_contains(
        &sandbox.stdout(&["statement", "-A", "vision"]),
        "Total     not priced\n  Nothing is priced",
    );
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn the_page_shows_the_rounding_and_keeps_names_as_text() {
    let third = |(id, user)| placed(job(id, user, 0, HOUR, "cpu=1"), "vision", "batch");
    let sandbox = Sandbox::with([("1", "<img src=x>"), ("2", "pike"), ("3", "wren")].map(third));
    sandbox.write(
        "sledger.toml",
        "[billing]\nissuer = 'A & <b>'\n[[billing.rates]]\nfrom = 2023-01-01\ncpu_hour = 0.334",
    );
    sandbox.stdout(&["statement", "-A", "vision", "-o", "vision.html"]);
    let read = "import html.parser, json, sys
class Texts(html.parser.HTMLParser):
    found = []
    def handle_data(self, text): self.found += [text] * bool(text.strip())
Texts().feed(open(sys.argv[1]).read())
print(json.dumps('|'.join(Texts.found)))";
    let texts = python(read, &[sandbox.path("vision.html").to_str().unwrap()]);
    // Three times 0.33, where three hours come to 1.002.
    for part in
        ["From|A & <b>|", "|<img src=x>|1|1.00|0.33|", "|3.0000|0.334|1.00|Rounding|-0.01|Total|0.99|"]
    {
        assert_contains(texts.as_str().unwrap(), part);
    }
}

#[test]
fn a_subtree_has_a_total_for_each_account_and_says_who_moved() {
    let sandbox = site();
    let tree = "[accounts.vision]\nparent = 'cs'\n\
        [accounts.speech]\nparent = 'cs'\nmoves = [{ from = 2024-02-20, parent = 'arts' }]";
    sandbox.write("sledger.toml", format!("{RATES}{tree}"));
    let text = sandbox.typed("statement --under cs --month 2024-02").succeeded().stdout;
    assert_contains(&text, "Account speech counts until 2024-02-20 00:00:00, when it moved");
    let is_subtotal = |line: &str| line.starts_with("vision ") && line.ends_with(" 51.27");
    assert!(text.lines().any(is_subtotal), "{text}");
    assert!(!sandbox.typed("statement --under cs --month 2024-01").succeeded().stdout.contains("moved"));
    assert_contains(&sandbox.stdout(&["statement", "-A", "cs"]), "below cs are not included; --under cs");
}
