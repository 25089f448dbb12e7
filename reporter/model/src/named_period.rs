//! Periods that people name: `last-month`, `2026-03`, `2026-Q1`, `2026`.

use jiff::{ToSpan, civil::Date};

pub const EXPECTED: &str = "expected this-month, last-month, this-quarter, last-quarter, this-year, last-year, \
    or one such as 2026-03, 2026-Q1 or 2026";

/// Its first day, and the first after it.
pub fn days(name: &str, today: Date) -> Option<(Date, Date)> {
    let name = name.trim().to_ascii_lowercase().replace([' ', '_'], "-");
    let year = |text: &str| text.parse().ok().filter(|year| (1970..9999).contains(year));
    let (first, months) = match name.split_once('-').unwrap_or((&name, "")) {
        (which @ ("this" | "last"), unit) => {
            let (_, months) =
                [("month", 1), ("quarter", 3), ("year", 12)].into_iter().find(|(own, _)| *own == unit)?;
            let this = Date::new(today.year(), (today.month() - 1) / months * months + 1, 1).ok()?;
            (this.checked_sub(if which == "last" { months } else { 0 }.months()).ok()?, months)
        }
        (whole, "") => (Date::new(year(whole)?, 1, 1).ok()?, 12),
        (whole, part) => match part.strip_prefix('q') {
            Some(quarter) => (
                Date::new(year(whole)?, quarter.parse::<i8>().ok()?.checked_mul(3)?.checked_sub(2)?, 1)
                    .ok()?,
                3,
            ),
            None => (Date::new(year(whole)?, part.parse().ok()?, 1).ok()?, 1),
        },
    };
    Some((first, first.checked_add(months.months()).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_from_today_and_cross_the_new_year() {
        let of =
            |name| days(name, jiff::civil::date(2027, 1, 31)).map(|(first, next)| format!("{first} {next}"));
        for (name, expected) in [
            ("this-month", "2027-01-01 2027-02-01"),
            ("Last month", "2026-12-01 2027-01-01"),
            ("last-quarter", "2026-10-01 2027-01-01"),
            ("this-year", "2027-01-01 2028-01-01"),
            ("2024-02", "2024-02-01 2024-03-01"),
            ("2026-Q2", "2026-04-01 2026-07-01"),
            ("2025", "2025-01-01 2026-01-01"),
        ] {
            assert_eq!(of(name).as_deref(), Some(expected));
        }
        assert_eq!(["2026-13", "2026-q5", "2026-03-01", "30d", "last", "12"].map(of), [const { None }; 6]);
    }
}
