//! One account's statement.

use sledger_features::statement::sheet::{Charges, Sheet};

use super::{Mail, Part, Table};

pub fn mail(user: &str, subject: &str, sheet: Sheet) -> Mail {
    let mut head = Part { remarks: sheet.caveats, ..Part::titled("Summary") };
    for (label, text) in sheet.facts.into_iter().chain([("Total", sheet.total)]) {
        head.add_fact(label, Some(text), None);
    }
    Mail {
        kind: "statement",
        subject: subject.into(),
        user: user.into(),
        title: sheet.title,
        sections: [head].into_iter().chain(sheet.tables.into_iter().map(part)).collect(),
        footer: sheet.remarks,
        ..Mail::default()
    }
}

/// A mail's table has one column of text, so all of a row's texts go there.
fn part(Charges { caption, texts, headings, rows, total, .. }: Charges) -> Part {
    let titles = headings.iter().map(|heading| heading.title.to_owned()).collect();
    let joined = |mut row: Vec<String>| {
        let known = Vec::from_iter(row.drain(..texts).filter(|text| !text.is_empty()));
        [vec![known.join(", ")], row].concat()
    };
    let rows = [titles].into_iter().chain(rows).chain([total]).map(joined).collect();
    Part { table: Some(Table::new(rows)), ..Part::titled(caption) }
}
