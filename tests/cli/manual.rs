//! The manual's examples run and print what it shows, its links lead somewhere, and its reference is complete.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use regex::Regex;

use crate::{
    help::commands,
    support::*,
    utilization::{Told, import_history},
};

/// These commands change no store, listen nowhere and end by themselves, so an example of one can be run.
const REPORTS: [&str; 10] =
    ["jobs", "job", "top", "usage", "statement", "accounts", "utilization", "stats", "waste", "lab"];

fn in_checkout(path: &str) -> PathBuf {
    fs::canonicalize(sample(&format!("../../{path}"))).unwrap()
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let paths = files_in(folder).into_iter().map(PathBuf::from);
    let files = paths.flat_map(|path| if path.is_dir() { pages_under(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The README and everything in `docs`. The changelog may name commands that are gone.
fn pages() -> Vec<PathBuf> {
    [vec![in_checkout("README.md")], pages_under(&in_checkout("docs"))].concat()
}

/// A page without its code blocks, and those blocks.
fn prose_and_code(page: &Path) -> (String, String) {
    let text = fs::read_to_string(page).unwrap();
    (text.split("```").step_by(2).collect(), text.split("```").skip(1).step_by(2).collect())
}

fn with_samples() -> Sandbox {
    let sandbox = Sandbox::new();
    assert!(Command::new("cp").arg("-r").arg(sample(".")).arg(sandbox.path("")).status().unwrap().success());
    sandbox.stdout(&["import", "manual/history.psv"]);
    import_history(&sandbox, "heron", "2026-01-01", &Told::from_files(&sample("manual/nodes")));
    sandbox
}

/// Each page's `console` blocks run in a copy of `tests/samples`, on a store of `manual/history.psv` and `manual/nodes`. A line of
/// `...` stands for any lines, and a command shown without output need only succeed.
#[test]
#[ignore = "needs bash: scripts/test tools"]
fn every_console_example_works() {
    let mut examples = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        if !text.contains("```console") {
            continue;
        }
        let sandbox = with_samples();
        let blocks = text.split("```console").skip(1).filter_map(|block| block.split("```").next());
        for (typed, shown) in blocks
            .flat_map(|block| block.split("\n$ ").skip(1))
            .map(|it| it.split_once('\n').unwrap_or((it, "")))
        {
            let sledger = sandbox.command(&[]);
            let mut shell = Command::new("bash");
            shell
                .env_clear()
                .envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))))
                .env("PATH", "/usr/bin:/bin");
            shell.current_dir(sandbox.path("")).args([
                "-eo",
                "pipefail",
                "-c",
                &format!("sledger() {{ \"$0\" \"$@\"; }}; {typed}"),
            ]);
            let ran = Ran::from(shell.arg(sledger.get_program()).output().unwrap());
            assert_eq!(ran.code, Some(0), "{page:?}: {typed}: {}", ran.stderr);
            shown
                .split("...\n")
                .for_each(|part| assert_contains(&ran.stdout, part.trim_end_matches("...").trim_end()));
            examples += 1;
        }
    }
    assert!(examples > 30, "{examples}");
}

/// The arguments in a line of shell, up to a comment, a pipe, a redirection or the words that explain it.
fn arguments(line: &str) -> Vec<String> {
    let line = ["  ", " #", " | ", " || ", " >", " && ", " \\"].iter().fold(line, |line, end| {
        let is_outside_quotes = |at: &usize| line[..*at].matches(['\'', '"']).count() % 2 == 0;
        &line[..line.match_indices(end).map(|(at, _)| at).find(is_outside_quotes).unwrap_or(line.len())]
    });
    let line = Regex::new(r"\$\(.*?\)").unwrap().replace_all(line, "output");
    shlex::split(&line).unwrap_or_else(|| panic!("unbalanced quotes: {line}"))
}

/// What is wrong with these arguments of `sledger`. Prose may name an option without its value, leave out a
/// required one, or write a placeholder such as DATE.
fn mistake_in(sandbox: &Sandbox, arguments: &[String]) -> Option<String> {
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let placeholder = Regex::new(r"^(ARRAY|COMMAND|CONDITION|DATE|DIR|ID|LOG|TIME)\b").unwrap();
    let has_placeholder = arguments.iter().any(|word| placeholder.is_match(word));
    let is_excused = |said: &str| {
        ["a value is required", "required arguments were not provided", "no job is named"]
            .iter()
            .any(|it| said.contains(it))
            || said.split('\'').nth(1).is_some_and(|quoted| placeholder.is_match(quoted))
    };
    let complaint = |ran: Ran| (ran.code == Some(2) && !is_excused(&ran.stderr)).then_some(ran.stderr);
    // The parser checks all that comes before --help, and runs nothing.
    complaint(sandbox.run(&[&arguments[..], &["--help"]].concat())).or_else(|| {
        // Fields, conditions and times are checked only when the report runs.
        let leaves_sandbox = arguments.iter().any(|word| word.starts_with('/') || *word == "--server");
        let can_run =
            arguments.len() > 1 && REPORTS.contains(&arguments[0]) && !has_placeholder && !leaves_sandbox;
        can_run.then(|| sandbox.run(&arguments)).and_then(complaint)
    })
}

/// Most need a cluster or files of the reader's, so they may fail, but not for wrong usage.
#[test]
#[ignore = "needs xargs: scripts/test tools"]
fn every_example_in_the_help_and_the_manual_has_real_commands_options_and_values() {
    let sandbox = with_samples();
    let commands = commands(&sandbox);
    let (prose, mut code): (Vec<_>, Vec<_>) = pages().iter().map(|page| prose_and_code(page)).unzip();
    code.extend(commands.iter().map(|command| sandbox.stdout(&[command, "--help"])));
    let lines =
        code.iter().flat_map(|text| text.lines()).filter_map(|line| line.trim().strip_prefix("sledger "));

    // In prose, `usage --by user` is an example too. A synopsis, with its brackets and bars, is not.
    let span = Regex::new(r"``.*?``|`([^`]+)`").unwrap();
    let spans =
        prose.iter().flat_map(|text| span.captures_iter(text)).filter_map(|it| Some(it.get(1)?.as_str()));
    let inline = spans.filter(|span| !span.contains(" [") && !span.contains(r"\|")).filter_map(|span| {
        let has_options =
            span.split_once(" -").is_some_and(|(first, _)| commands.iter().any(|it| it == first));
        span.strip_prefix("sledger ").or(has_options.then_some(span))
    });

    let examples = BTreeSet::from_iter(lines.chain(inline).map(arguments));
    assert!(examples.len() > 150, "{examples:?}");
    let mistakes = examples.iter().filter_map(|it| Some(format!("{it:?}: {}\n", mistake_in(&sandbox, it)?)));
    let mistakes = String::from_iter(mistakes);
    assert!(mistakes.is_empty(), "{mistakes}");
}

#[test]
fn a_wrong_example_is_noticed() {
    let sandbox = with_samples();
    for wrong in [
        "bills",
        "jobs --colour",
        "usage --by colour",
        "export --to excel -o PATH",
        "jobs -o job_id,colour",
        "jobs --where 'colour > 1'",
        "top --sort colour",
        "usage -S someday",
    ] {
        assert!(mistake_in(&sandbox, &arguments(wrong)).is_some(), "{wrong}");
    }
}

/// Those that GitHub gives the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        kept.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    prose_and_code(page).0.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The files that a page links to. Fails if one is missing, or lacks the heading.
fn linked_from(page: &Path) -> Vec<PathBuf> {
    let (prose, link) = (prose_and_code(page).0, Regex::new(r"\]\(([^)]+)\)").unwrap());
    let links = link.captures_iter(&prose).map(|it| it.get(1).unwrap().as_str());
    let follow = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        let target = fs::canonicalize(target).unwrap_or_else(|error| panic!("{page:?}: {link}: {error}"));
        assert!(
            anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor),
            "{page:?}: {link}: no such heading"
        );
        target
    };
    links.filter(|link| !link.contains("://")).map(follow).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_index_has_every_page() {
    for page in pages().into_iter().chain([in_checkout("CHANGELOG.md")]) {
        linked_from(&page);
    }
    let index = in_checkout("docs/README.md");
    let listed = linked_from(&index);
    for page in pages_under(&in_checkout("docs")) {
        assert!(page == index || listed.contains(&page), "{page:?} is not in docs/README.md");
    }
}

#[test]
fn the_reference_has_every_command_and_field() {
    let read = |page: &str| fs::read_to_string(in_checkout(&format!("docs/reference/{page}.md"))).unwrap();
    let (sandbox, synopses, reference) = (Sandbox::new(), read("commands"), read("fields"));
    for command in commands(&sandbox) {
        assert_contains(&synopses, &format!("| `{command}"));
    }
    let table = sandbox.stdout(&["fields", "--format", "markdown"]);
    assert!(
        reference.contains(&table),
        "replace the table in docs/reference/fields.md with `sledger fields --format markdown`"
    );
    sandbox.stdout(&["import", &sample("manual/history.psv")]);
    for report in [
        "jobs -o all",
        "jobs --arrays",
        "job 1001",
        "job 1001 --steps",
        "job 1001 --nodes",
        "usage",
        "utilization",
        "waste",
        "advise",
        "advise --backtest",
    ] {
        let rows = sandbox.typed(&format!("{report} --format csv")).succeeded().stdout;
        rows.lines()
            .next()
            .unwrap()
            .split(',')
            .filter(|field| !table.contains(&format!("| {field} |")))
            .for_each(|field| assert_contains(&reference, &format!("`{field}`")));
    }
}
