//! Reads a page's sections and tables, and a file's rows.

use std::collections::BTreeMap;

use regex::Regex;

use super::found;

pub type CsvRow = BTreeMap<String, String>;

pub fn csv_rows(file: &str) -> Vec<CsvRow> {
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(file.as_bytes());
    let names = reader.headers().unwrap().clone();
    let row =
        |cells: csv::StringRecord| names.iter().zip(&cells).map(|(a, b)| (a.into(), b.into())).collect();
    reader.records().map(|cells| row(cells.unwrap())).collect()
}

/// Each with its id.
pub fn sections(page: &str) -> Vec<(&str, &str)> {
    let sections = Regex::new(r#"(?s)<section id="(\w+)"(.*?)</section>"#).unwrap();
    sections.captures_iter(page).map(|found| found.extract().1.into()).collect()
}

#[track_caller]
pub fn section<'a>(page: &'a str, id: &str) -> &'a str {
    sections(page).into_iter().find(|(own, _)| *own == id).unwrap_or_else(|| panic!("no {id} in {page}")).1
}

#[derive(Debug)]
pub struct Cell {
    /// The column's field.
    pub field: String,
    pub text: String,
    /// Exact, where the cell has a number.
    pub figure: Option<f64>,
    pub link: Option<String>,
}

/// Of all its tables, without the hidden ones.
pub fn rows(html: &str) -> Vec<Vec<Cell>> {
    let (rows, cells) =
        (Regex::new("<tr>(<td.*?)</tr>").unwrap(), Regex::new(r#"<td class="([^"]*)"(.*?)</td>"#).unwrap());
    let [figure, link, text] =
        [r#"^ data-order="([^"]*)""#, r#"href="([^"]*)""#, ">([^<]+)"].map(|it| Regex::new(it).unwrap());
    let cell = |found: regex::Captures| {
        let first = |pattern: &Regex| pattern.captures(&found[2]).map(|it| super::plain(&it[1]));
        Cell {
            field: found[1].rsplit(' ').next().unwrap().into(),
            text: first(&text).unwrap_or_default(),
            figure: first(&figure).map(|figure| figure.parse().unwrap()),
            link: first(&link),
        }
    };
    let bodies = html.split("<tbody>").skip(1).map(|rest| rest.split("</tbody>").next().unwrap());
    bodies
        .flat_map(|body| rows.captures_iter(body))
        .map(|row| cells.captures_iter(&row[1]).map(cell).collect())
        .collect()
}

/// The addresses of a section's files, and its commands.
pub fn exports(section: &str) -> [Vec<String>; 2] {
    [r#"class="csv" href="([^"]*)""#, r#"class="command">([^<]*)"#].map(|pattern| found(section, pattern))
}
