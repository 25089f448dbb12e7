//! The labs as `lab_usage_verbose.awk` drew them, and as rows for programs.

use std::io::{self, Write};

use sledger_draw::Style;
use sledger_model::table::{Heading, Value, human};
use sledger_record::Text;
use unicode_width::UnicodeWidthStr;

use super::{Counted, Counts, Lab};

const TITLES: [&str; 9] = ["N-R ", "N-PD", "N-CG", "O-R ", "O-PD", "O-CG", "R ", "PD ", "CG "];
const NARROWEST_NAME: usize = 14;
const NARROWEST_COUNT: usize = 3;

pub fn write_table(out: &mut impl Write, labs: &[Lab], counted: Counted, in_colour: bool) -> io::Result<()> {
    let names =
        labs.iter().flat_map(|lab| lab.users.keys().chain([&lab.name])).map(|name| label(name).width());
    let names = names.fold(NARROWEST_NAME, usize::max);
    let digits = labs.iter().flat_map(|lab| lab.total.both()).map(|count| count.to_string().len());
    let digits = digits.fold(NARROWEST_COUNT, usize::max);

    let right = |name: &str| format!("{}{name}", " ".repeat(names.saturating_sub(name.width())));
    let dashes = format!(" {} |", vec!["-".repeat(digits); 3].join(" + ")).repeat(3);
    let rule = format!("| {} |{dashes}", "-".repeat(names));
    let boxed =
        |text: String| format!("| {text}{} |", " ".repeat((rule.len() - 4).saturating_sub(text.width())));
    let cells = |counts: &Counts, is_total: bool| {
        let cell = |count: u64| match count {
            0 if !is_total => format!(" {:digits$} |", ""),
            1.. if in_colour => format!(" \x1b[32m{count:digits$}\x1b[0m |"),
            _ => format!(" {count:digits$} |"),
        };
        [counts.normal, counts.overcap, counts.both()]
            .as_flattened()
            .iter()
            .copied()
            .map(cell)
            .collect::<String>()
    };

    let titles = TITLES.map(|title| format!("{title:>0$}|", digits + 2)).concat();
    writeln!(out, "| {} |{titles}\n{rule}", right("Username"))?;
    writeln!(out, "{}\n{rule}", boxed("  'N': normal, 'O': overcap, none: total".into()))?;
    for lab in labs {
        writeln!(out, "{}", boxed(format!("{} = {}", right(&label(&lab.name)), standing(lab, counted))))?;
        for (user, counts) in &lab.users {
            writeln!(out, "| {} |{}", right(&label(user)), cells(counts, false))?;
        }
        if !lab.users.is_empty() {
            writeln!(out, "| {} |{dashes}\n| {} :{}", right(""), right("totals"), cells(&lab.total, true))?;
        }
        writeln!(out, "{rule}")?;
    }
    Ok(())
}

fn label(name: &Option<Text>) -> String {
    name.as_deref().map_or("(none)".into(), human::printable).into_owned()
}

/// `[ 7 / 1 / 16 (Run/Sched/Total) GPUS] 9 free`
fn standing(lab: &Lab, counted: Counted) -> String {
    let unit = match counted {
        Counted::Gpus => "GPUS".to_owned(),
        Counted::Cpus => "CPUS".to_owned(),
        Counted::GpusByType => {
            lab.gpu_type.as_deref().map_or("any type".into(), human::printable).into_owned()
        }
    };
    let [running, pending, _] = lab.total.normal;
    let quota = lab.quota.map_or(human::UNKNOWN.to_owned(), |quota| quota.to_string());
    let free = lab.free.map(|free| format!(" {free} free")).unwrap_or_default();
    format!("[ {running} / {pending} / {quota} (Run/Sched/Total) {unit}]{free}")
}

/// One row for each lab and user. A lab without jobs has one, with no user.
pub fn write_rows(
    out: impl Write,
    style: &Style,
    labs: &[Lab],
    counted: Counted,
    knows_completing: bool,
) -> io::Result<()> {
    let [quota, free] =
        if counted == Counted::Cpus { ["quota_cpus", "free_cpus"] } else { ["quota_gpus", "free_gpus"] };
    let counts = [
        "normal_running",
        "normal_pending",
        "normal_completing",
        "overcap_running",
        "overcap_pending",
        "overcap_completing",
    ];
    let by_type = counted == Counted::GpusByType;
    let names =
        ["lab", "user", quota].into_iter().chain(counts).chain([free]).chain(by_type.then_some("gpu_type"));
    let mut rows = style.rows(out, names.map(|name| Heading { name, title: name }))?;
    for lab in labs {
        let nobody = lab.users.is_empty().then_some((&None, &lab.total));
        for (user, counts) in lab.users.iter().chain(nobody) {
            let phases = |[running, pending, completing]: [u64; 3]| {
                [Some(running), Some(pending), knows_completing.then_some(completing)].map(Value::from)
            };
            let values = [lab.name.as_ref().into(), user.as_ref().into(), lab.quota.into()].into_iter();
            let values =
                values.chain(phases(counts.normal)).chain(phases(counts.overcap)).chain([lab.free.into()]);
            rows.write(values.chain(by_type.then(|| lab.gpu_type.as_ref().into())))?;
        }
    }
    rows.finish()
}
