//! Each section of each page has the figures of its files, and each file is what the command beside it prints.

use std::collections::BTreeSet;

use super::{
    Portal, found,
    site::{RUN_ID, pages, site},
    tables::*,
};
use crate::support::*;

/// To the digits that the page shows.
fn agrees(text: &str, exact: &str) -> bool {
    let (text, scale) = text.strip_suffix('%').map_or((text, 1.0), |share| (share, 100.0));
    let decimals = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let both = text.replace(',', "").parse::<f64>().ok().zip(exact.parse::<f64>().ok());
    both.is_some_and(|(shown, exact)| (shown - exact * scale).abs() <= 0.5001 / 10_f64.powi(decimals as i32))
}

/// Whether the file's row has the cell's figure under the cell's name. An array's requests have names of their own.
fn has(row: &CsvRow, cell: &Cell) -> bool {
    let own = row.get(&cell.field).or(row.get(&format!("req_{}", cell.field))).map_or("", String::as_str);
    match cell.figure {
        // A running job's figures move between two requests.
        Some(_) if row.get("state").is_some_and(|state| state == "RUNNING") => !own.is_empty(),
        Some(figure) => own.parse::<f64>().is_ok_and(|own| (own - figure).abs() <= 1e-9 * figure.abs()),
        None => agrees(&cell.text, own),
    }
}

/// Says how many figures it has compared.
fn compare_tables(section: &str, files: &[CsvRow], place: &str) -> usize {
    let is_figure = |cell: &&Cell| {
        cell.figure.is_some()
            || (cell.text.replace(',', "").parse::<f64>().is_ok()
                && !["job_id", "step", "name"].contains(&cell.field.as_str()))
    };
    let mut compared = 0;
    for cells in rows(section) {
        let (figures, label) =
            (Vec::from_iter(cells.iter().filter(is_figure)), cells[0].text.trim().trim_end_matches("_*"));
        let label = label.split(" (until").next().unwrap();
        let is_it = |row: &&CsvRow| {
            cells[0].figure.is_some() || label.starts_with('(') || row.values().any(|own| own == label)
        };
        let agrees = files.iter().filter(is_it).any(|row| figures.iter().all(|cell| has(row, cell)));
        assert!(agrees, "{place}: no file has {cells:#?}\n{:#?}", files.iter().find(is_it));
        compared += figures.len();
    }
    compared
}

/// Each number in a bar's tip is in a row of that period.
fn compare_bars(section: &str, files: &[CsvRow], place: &str) -> usize {
    let tips = found(section, r#"(?:data-tip="|<title>)(\d{4}-[^"<]*)"#);
    let figures = tips.iter().filter_map(|tip| tip.split_once(": ")).flat_map(|(period, words)| {
        // What was allocated and is not known to be used is a difference of two columns.
        let words =
            words.split("; ").filter(|part| !part.ends_with("the rest")).collect::<Vec<_>>().join(" ");
        found(&words, r"(\d[\d,.]*\d%?|\d%?)")
            .into_iter()
            .filter(|figure| figure != "0")
            .map(move |figure| (period, figure))
    });
    let check = |(period, figure): &(&str, String)| {
        let mut own =
            files.iter().filter(|row| row.values().any(|own| own == period)).flat_map(CsvRow::values);
        assert!(own.any(|exact| agrees(figure, exact)), "{place}: no file has {figure} for {period}");
    };
    figures.inspect(check).count()
}

/// Pasted lines are the requests of a row.
fn compare_advice(section: &str, files: &[CsvRow], place: &str) -> usize {
    let requests = found(section, r"#SBATCH --mem=(\d+[MG])");
    for request in &requests {
        let (number, unit) = request.split_at(request.len() - 1);
        let bytes = (number.parse::<u64>().unwrap() << if unit == "G" { 30 } else { 20 }).to_string();
        assert!(files.iter().any(|row| row.get("mem_bytes") == Some(&bytes)), "{place}: {request}");
    }
    requests.len()
}

#[test]
fn every_section_has_the_figures_of_its_files_and_its_commands() {
    let sandbox = site();
    let (portal, mut commands, mut compared) = (Portal::start(&sandbox, &[]), BTreeSet::new(), [0; 3]);
    for path in pages() {
        for (id, section) in sections(&portal.page(&path)) {
            let ([files, lines], place) = (exports(section), format!("{path}#{id}"));
            let mut figures = Vec::new();
            for (number, line) in lines.iter().enumerate() {
                let words = shlex::split(line).unwrap();
                let words = Vec::from_iter(words[1..].iter().map(String::as_str));
                commands.insert(words[0].to_owned());
                let Some(file) = files.get(number).map(|file| portal.page(file)) else {
                    // The ledger's health is Prometheus's text.
                    let metrics = sandbox.stdout(&words);
                    for row in rows(section).iter().filter(|row| row[1].text.parse::<u64>().is_ok()) {
                        let own = metrics.split_once(&row[0].text).and_then(|(_, rest)| rest.lines().nth(2));
                        assert_eq!(
                            own.and_then(|sample| sample.split(' ').next_back()),
                            Some(row[1].text.as_str()),
                            "{row:?}"
                        );
                    }
                    continue;
                };
                let printed = sandbox.stdout(&[&words[..], &["--format", "csv"]].concat());
                let file = String::from_iter(
                    file.split_inclusive('\n').filter(|line| !line.trim_start_matches('"').starts_with("# ")),
                );
                let goes_on = path.contains("wren") || path.contains("7100") || words.contains(&"--budgets");
                assert!(
                    file == printed || (goes_on && file.lines().count() == printed.lines().count()),
                    "{line}\n{file}\n{printed}"
                );
                figures.extend(csv_rows(&file));
            }
            if id == "health" {
                continue;
            }
            let has_figures = ["<td", "<dd>", "data-tip", "<pre>"].iter().any(|sign| section.contains(sign));
            assert!(
                !has_figures || !files.is_empty() || place.contains("workflows") && id == "advice",
                "{place} has no file"
            );
            for (all, compare) in compared.iter_mut().zip([compare_tables, compare_bars, compare_advice]) {
                *all += if figures.is_empty() { 0 } else { compare(section, &figures, &place) };
            }
        }
    }
    let due =
        "accounts advise job jobs metrics nodes roofline snakemake statement top usage utilization waste";
    assert_eq!(Vec::from_iter(commands).join(" "), due);
    assert!(compared[0] > 500 && compared[1] > 100 && compared[2] > 0, "{compared:?}");
}

#[test]
fn the_commands_beside_waits_and_utilisation_print_their_figures() {
    let sandbox = site();
    let page = Portal::start(&sandbox, &[]).page("/cluster?period=2026-03");
    let printed = |id: &str| {
        let words =
            exports(section(&page, id))[1].iter().map(|line| shlex::split(line).unwrap()).collect::<Vec<_>>();
        String::from_iter(
            words.iter().map(|words| sandbox.stdout(&Vec::from_iter(words[1..].iter().map(String::as_str)))),
        )
    };
    assert_contains(&printed("waits"), "WAIT 90%");
    // Eight cards for 31 days.
    assert_contains(&printed("utilization"), "a100");
    assert_contains(&printed("utilization"), "5,952");
}

#[test]
fn a_workflows_file_has_the_jobs_that_its_page_lists() {
    let sandbox = site();
    let portal = Portal::start(&sandbox, &[]);
    for (query, due) in
        [("rule=merge", &["7206"][..]), ("rule=align&show=failed", &["7202"]), ("show=retried", &["7205"])]
    {
        let page = portal.page(&format!("/workflows?run={RUN_ID}&{query}"));
        let file = csv_rows(&portal.page(&exports(section(&page, "jobs"))[0][0]));
        assert_eq!(Vec::from_iter(file.iter().map(|row| &row["job_id"])), due);
        assert_eq!(super::job_ids(section(&page, "jobs")), due);
    }
}
