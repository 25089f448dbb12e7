//! Finds the period of a moment, and remembers it for the next run.

use anyhow::Result;
use jiff::civil::Date;
use sledger_model::{
    clock::Clock,
    grouping::{Grouping, Split},
};
use sledger_record::Timestamp;

use super::labels::Level;

/// The longest stretches of time that none of a grouping's periods and moments divides.
/// Each is labelled by its first day, by how many of the moments have passed, and by its turn in each cycle.
pub struct Periods<'a> {
    grouping: &'a Grouping,
    clock: &'a Clock,
    /// Each one's beginning, end and label, in order.
    known: Vec<(i64, i64, u32)>,
    /// The next run is mostly in the same one.
    last: usize,
}

impl<'a> Periods<'a> {
    pub fn new(grouping: &'a Grouping, clock: &'a Clock) -> Self {
        Self { grouping, clock, known: Vec::new(), last: 0 }
    }

    /// The label and the end of the stretch around `time`.
    #[inline]
    pub fn around(&mut self, time: i64, level: &mut Level) -> Result<(u32, i64)> {
        let holds =
            |this: &Self| this.known.get(this.last).is_some_and(|(from, to, _)| (*from..*to).contains(&time));
        if !holds(self) {
            self.last = self.known.partition_point(|(_, to, _)| *to <= time);
            if !holds(self) {
                let stretch = self.look_up(time, level)?;
                self.known.insert(self.last, stretch);
            }
        }
        Ok((self.known[self.last].2, self.known[self.last].1))
    }

    pub fn bytes(&self) -> usize {
        self.known.capacity() * size_of::<(i64, i64, u32)>()
    }

    fn look_up(&self, time: i64, level: &mut Level) -> Result<(i64, i64, u32)> {
        let (mut day, mut from, mut to) = (Date::MIN, i64::MIN, i64::MAX);
        for period in self.grouping.periods() {
            let bounds = self.clock.period(period, Timestamp(time))?;
            (day, from, to) = (day.max(bounds.0), from.max(bounds.1.0), to.min(bounds.2.0));
        }
        let (mut passed, mut turns) = (0, String::new());
        for split in &self.grouping.splits {
            if let Split::Cycle(cycle) = split {
                let (turn, start, end) = self.clock.turn(*cycle, Timestamp(time))?;
                (turns, from, to) = (turns + " " + &turn, from.max(start.0), to.min(end.0));
            }
            if let Split::Between(moments) = split {
                passed = moments.partition_point(|moment| moment.0 <= time);
                from = moments[..passed].last().map_or(from, |last| last.0.max(from));
                to = moments.get(passed).map_or(to, |next| next.0.min(to));
            }
        }
        Ok((
            from.min(time),
            to.max(time.saturating_add(1)),
            level.label(Some(&format!("{day} {passed}{turns}"))),
        ))
    }
}
