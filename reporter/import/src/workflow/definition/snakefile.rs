//! Finds how each rule of a Snakefile gives its threads and resources. Nothing is run.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
    sync::LazyLock,
};

use regex::Regex;
use sledger_model::definition::{Formula, Own, RETRIES, THREADS, standard_name};
use sledger_site::input;

use super::super::pattern;

static RULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:rule|checkpoint) +(\w+) *:$"));
static INCLUDE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^\s*include:\s*["']([^"'\n]+)["']"#));
static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)"""(?:\\.|.)*?"""|'''(?:\\.|.)*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\n]*"#)
});
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[^\w])([A-Za-z_]\w*)"));
static AMOUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\d.]+ ?[A-Za-z]*$"));
/// The forms in which advice is written: it keeps the workflow's own value for the retries.
static ADVISED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:(?:\d+|min\(\d+, int\(\d+ \+ [\d.]+ \* input\.size_mb\)\)) if attempt == 1 else |max\(\d+, )",
        r"(?:min\(\d+, )?(\d+)( \* (?:attempt|\(attempt - 1\)))?\)*$"
    ))
});

const LARGEST_FILE_BYTES: u64 = 1 << 24;

pub type Formulas = BTreeMap<String, Formula>;

/// The rules of a Snakefile and of the files that it includes by name. Others are missing.
pub fn rules(snakefile: &Path) -> BTreeMap<String, Formulas> {
    let (mut rules, mut seen, mut due) = (BTreeMap::new(), BTreeSet::new(), vec![snakefile.to_owned()]);
    while let Some(path) = due.pop() {
        let mut source = String::new();
        let is_new = path.is_file() && path.canonicalize().is_ok_and(|path| seen.insert(path));
        if is_new
            && input::open_text(&path)
                .is_ok_and(|text| text.take(LARGEST_FILE_BYTES).read_to_string(&mut source).is_ok())
        {
            due.extend(INCLUDE.captures_iter(&source).map(|found| path.with_file_name(&found[1])));
            add_rules(&source, &mut rules);
        }
    }
    rules
}

fn add_rules(source: &str, rules: &mut BTreeMap<String, Formulas>) {
    // A string holds nothing that could vary, and much that could be taken for code.
    let code = STRING_OR_COMMENT
        .replace_all(source, |found: &regex::Captures| if found[0].starts_with('#') { "" } else { "''" });
    let lines: Vec<&str> = code.lines().filter(|line| !line.trim().is_empty()).collect();
    for (at, line) in lines.iter().enumerate() {
        let Some(rule) = RULE.captures(line.trim()) else { continue };
        let (body, mut formulas) = (below(&lines[at..]), Formulas::new());
        for (at, line) in body.iter().enumerate() {
            let whole = |start: &str| [start, &below(&body[at..]).join(" ")].join(" ");
            match line.trim().split_once(':') {
                Some((name @ (THREADS | RETRIES), start)) => formulas.extend([formula(name, &whole(start))]),
                Some(("resources", start)) => formulas.extend(
                    arguments(&whole(start))
                        .filter_map(|argument| argument.split_once('='))
                        .map(|(name, value)| formula(name, value)),
                ),
                _ => {}
            }
        }
        // Of two rules with one name, a condition picks one.
        match rules.get_mut(&rule[1]) {
            Some(other) => other.retain(|name, formula| formulas.get(name) == Some(formula)),
            None => rules.extend([(rule[1].to_owned(), formulas)]),
        }
    }
}

/// The lines after the first that are indented further.
fn below<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let indent = |line: &str| line.len() - line.trim_start().len();
    &lines[1..=lines[1..].iter().take_while(|line| indent(line) > indent(lines[0])).count()]
}

/// Splits at the commas outside brackets. Those of a lambda's parameters cut it short, which does no harm.
fn arguments(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        c == ',' && depth == 0
    })
}

/// A resource's standard name, and what kind of value this text of a Snakefile or profile gives it.
pub fn formula(name: &str, value: &str) -> (String, Formula) {
    let (name, value) = (name.trim(), value.trim().trim_end_matches(','));
    let number = |text: &str| text.replace('_', "").parse().ok().filter(|_| name == standard_name(name));
    let bare = STRING_OR_COMMENT.replace_all(value, "''");
    let is_constant = AMOUNT.is_match(value)
        || NAME.captures_iter(&bare).all(|found| ["config", "get", "int"].contains(&&found[1]));
    let formula =
        if is_constant && !value.is_empty() { Formula::Constant(number(value)) } else { Formula::Computed };
    (standard_name(name).to_owned(), formula)
}

/// `None` unless advice wrote this value of a profile.
pub fn advised(value: &str) -> Option<Own> {
    let found = ADVISED.captures(value.trim())?;
    Some(Own { value: found[1].parse().ok()?, may_grow: found.get(2).is_some() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Formula::*, *};

    fn parsed(source: &str) -> BTreeMap<String, Formulas> {
        let mut rules = BTreeMap::new();
        add_rules(source, &mut rules);
        rules
    }

    #[test]
    fn constants_are_told_from_functions_in_any_layout() {
        let rules = parsed(
            "rule a:\r\n\tthreads: 4 # it's lambda\r\n\tresources: mem_mb=16_000, runtime='2h'\r\n\
             if True:\n  checkpoint b:\n    threads:\n      lambda wildcards: 2\n    resources:\n\
             \x20     mem=config.get('mem', '4G'),\n\n      runtime=lambda w, attempt: max(1,\n        attempt),\n\
             \x20     tasks=2 * 4,\n      disk_mb=get_disk,\n    shell: '''\nrule c:\n  threads: 9\n'''\n",
        );
        let of = |rule: &str| Vec::from_iter(rules[rule].values().copied());
        assert_eq!(of("a"), [Constant(Some(16_000)), Constant(None), Constant(Some(4))]);
        assert_eq!(of("b"), [Computed, Constant(None), Computed, Constant(None), Computed]);
        assert_eq!(rules.len(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_follows_a_lambda_it_is_no_constant(rest in "[ \t\n,=:#'\"()\\[\\]0-9é*]{0,40}") {
            let rules = parsed(&format!("rule a:\n  resources: mem_mb=lambda {rest}"));
            prop_assert_eq!(rules["a"]["mem_mb"], Computed);
        }
    }
}
