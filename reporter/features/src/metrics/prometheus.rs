//! Prometheus's text format.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use sledger_model::table::{
    human::printable,
    metric::{Labels, Metric},
};

pub fn write(mut out: impl Write, metrics: &[Metric]) -> io::Result<()> {
    for metric @ Metric { name, help, samples } in metrics.iter().filter(|it| !it.samples.is_empty()) {
        writeln!(out, "# HELP {name} {help}")?;
        writeln!(out, "# TYPE {name} {}", if metric.is_counter() { "counter" } else { "gauge" })?;
        // A series may stand only once, and two names can be spelt alike once they are printable.
        let mut series = BTreeMap::<String, f64>::new();
        samples.iter().for_each(|(labels, value)| *series.entry(braces(labels)).or_default() += value);
        for (labels, value) in series {
            writeln!(out, "{name}{labels} {value}")?;
        }
    }
    out.flush()
}

/// To Prometheus, an empty label is one that is not there.
fn braces(labels: &Labels) -> String {
    let pair = |(name, value): &(&str, String)| {
        format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
    };
    match Vec::from_iter(labels.iter().filter(|(_, value)| !value.is_empty()).map(pair)).join(",") {
        none if none.is_empty() => none,
        pairs => format!("{{{pairs}}}"),
    }
}
