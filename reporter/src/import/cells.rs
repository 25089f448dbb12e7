//! Splits one line of a small table, as a spreadsheet would have quoted it.

pub fn cells(line: &str, separator: u8) -> Vec<String> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).trim(csv::Trim::All).buffer_capacity(line.len() + 1);
    let record = builder.from_reader(line.as_bytes()).into_deserialize().next();
    record.and_then(Result::ok).unwrap_or_default()
}
