//! The meaning of every expression is CPython's.

use std::{
    io::{Seek, Write},
    process::Command,
};

use proptest::{prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};

use super::*;

const VARIABLES: [&str; 3] = ["nb_res", "run_time", "user_id"];

const PYTHON: &str = r#"
import sys
for line in sys.stdin:
    try:
        value = eval(line, {"nb_res": 24, "run_time": 90.5, "user_id": "17"})
        print("text " + value if isinstance(value, str) else f"{type(value + 0).__name__} {value + 0!r}")
    except (ArithmeticError, TypeError, ValueError):
        print("error -")
"#;

fn evaluate(source: &str) -> Result<Value, String> {
    let values = [Value::Int(24), Value::Float(90.5), Value::Text("17".into())];
    Expression::parse(source, &VARIABLES)
        .and_then(|it| it.evaluate(&values))
        .map_err(|error| error.to_string())
}

/// Mostly without brackets, so that precedence is tested too.
fn expressions() -> impl Strategy<Value = String> {
    let leaves =
        "0|1|2|3|7|25|150|2.5|0.5|.1|1e3|2.675|1_000|True|False|nb_res|run_time|int(user_id)|float('2.5')";
    let leaves = select(leaves.split('|').map(String::from).collect::<Vec<_>>());
    let signs = "+,-,*,/,//,%,+,-,*,/,//,%,<,<=,>,>=,==,!=,and,or".split(',').collect::<Vec<_>>();
    let forms = "(A)|-A|+A|(not A)|(A if B else C)|min(A, B)|max(A, B, C)|max([A, B])|int(A)|float(A)|abs(A)|\
        round(A)|round(A, 1)|round(A, 2)|round(A, -1)|round(A, -2)|(A) ** 2|-2 ** -1 * A|abs(A) ** 0.5|2 ** 3 ** 2 % (A)|\
        (A in [B, C])|(A not in (B,))|(user_id in {'17', A})|(user_id == A)|(user_id < '2')|(user_id > A)|\
        ('7' in user_id)|(A or user_id) + 1";
    leaves.prop_recursive(4, 24, 3, move |inner| {
        let form =
            (select(forms.split('|').collect::<Vec<_>>()), [inner.clone(), inner.clone(), inner.clone()]);
        prop_oneof![
            (inner.clone(), select(signs.clone()), inner).prop_map(|(a, sign, b)| format!("{a} {sign} {b}")),
            form.prop_map(|(form, [a, b, c])| form.replace('A', &a).replace('B', &b).replace('C', &c)),
        ]
    })
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn expressions_agree_with_cpython() {
    let (mut runner, strategy) = (TestRunner::deterministic(), expressions());
    let sources: Vec<String> = (0..5000).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    let mut lines = tempfile::tempfile().unwrap();
    lines.write_all(sources.join("\n").as_bytes()).and_then(|()| lines.rewind()).unwrap();
    let answers = Command::new("/usr/bin/python3").args(["-c", PYTHON]).stdin(lines).output().unwrap().stdout;
    let answers = String::from_utf8(answers).unwrap();
    assert_eq!(answers.lines().count(), sources.len());

    let mut with_values = 0;
    for (source, answer) in sources.iter().zip(answers.lines()) {
        let expected = match answer.split_once(' ').unwrap() {
            ("int", number) => number.parse().ok().map(Value::Int),
            ("float", number) => Some(Value::Float(number.parse().unwrap())),
            ("text", text) => Some(Value::Text(text.into())),
            _ => None,
        };
        match evaluate(source) {
            Err(error) if error.contains("beyond the limit") => {}
            found => assert_eq!(found.ok(), expected, "{source}"),
        }
        with_values += usize::from(expected.is_some());
    }
    assert!(with_values > 3500, "{with_values}");
}

#[test]
fn an_error_points_at_its_place() {
    assert_eq!(
        evaluate("nb_res > 1 +").unwrap_err(),
        "expected a value, at column 13:\n  nb_res > 1 +\n              ^"
    );
    assert_eq!(
        evaluate("1 + 2 // 0").unwrap_err(),
        "division by zero, at column 7:\n  1 + 2 // 0\n        ^"
    );
    for (source, cause) in [
        ("__import__('os')", "__import__ is unknown"),
        ("user_id.upper()", "'.' has no meaning"),
        ("nb_res = 1", "written =="),
        ("9 ** 9 ** 9", "beyond the limit of 2**53"),
        ("user_id * 1000000000", "this takes numbers"),
        (&"(".repeat(5000), "limit of 50 levels"),
        (&"-".repeat(5000), "limit of 50 levels"),
        (&"not ".repeat(5000), "limit of 50 levels"),
        (&"1+".repeat(60_000), "limit of 100000 bytes"),
    ] {
        assert!(evaluate(source).unwrap_err().contains(cause), "{source}");
    }
    assert_eq!(evaluate(&("1+".repeat(40_000) + "1")), Ok(Value::Int(40_001)));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_gives_a_value_or_an_error_with_a_place(source in "[-+*/%<>=!(){}\\[\\],.'\" eé0-9]{0,12}(not in|if|min)?") {
        prop_assert!(evaluate(&source).err().is_none_or(|error| error.ends_with('^')));
    }
}
