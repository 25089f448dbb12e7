//! The server's warnings, which neither a lasting fault nor a caller can turn into a flood.

use std::{
    fmt::Display,
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::system::diagnostics;

const PERIOD: Duration = Duration::from_secs(60);
const MOST_IN_A_PERIOD: usize = 10;

#[derive(Default)]
pub struct Journal(Mutex<Period>);

#[derive(Default)]
struct Period {
    began: Option<Instant>,
    told: Vec<String>,
    held_back: u64,
}

impl Journal {
    pub fn warn(&self, message: impl Display) {
        let line = self.0.lock().unwrap().line(message.to_string(), Instant::now());
        line.into_iter().for_each(diagnostics::warn);
    }
}

impl Period {
    fn line(&mut self, message: String, now: Instant) -> Option<String> {
        if self.began.is_none_or(|began| now - began >= PERIOD) {
            let held_back = self.held_back;
            *self = Self { began: Some(now), told: vec![message.clone()], held_back: 0 };
            return Some(match held_back {
                0 => message,
                _ => format!("{message} ({held_back} earlier warnings were held back)"),
            });
        }
        if self.told.len() == MOST_IN_A_PERIOD || self.told.contains(&message) {
            self.held_back += 1;
            return None;
        }
        self.told.push(message.clone());
        Some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_counted() {
        let (mut period, start) = (Period::default(), Instant::now());
        let told = (0..100).filter_map(|n| period.line(format!("{}", n / 2), start)).count();
        assert_eq!(told, 10);
        assert_eq!(
            period.line("0".into(), start + PERIOD).unwrap(),
            "0 (90 earlier warnings were held back)"
        );
    }
}
