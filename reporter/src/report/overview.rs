//! Everything that the page of `sledger report` shows, gathered in one pass.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_record::{Text, Timestamp};

use super::{
    roofline::{Survey, points_of},
    usage::Usage,
    waste::Waste,
};
use crate::model::{key::Key, query::Filter, run::Run};

/// The upper ends of the classes of waiting times, but for the last.
pub const WAIT_CLASSES_S: [u64; 6] = [60, 600, 3600, 4 * 3600, 12 * 3600, 86_400];

/// Runs in each tenth from 0 to 100%; more than that counts in the last.
pub type Tenths = [u64; 10];

pub struct Overview {
    pub by_day: Usage,
    pub by_state: Usage,
    pub by_user: Usage<Waste>,
    pub by_account: Usage<Waste>,
    pub by_name: Usage<Waste>,
    /// Of CPUs, memory and the time limit.
    pub efficiencies: [Tenths; 3],
    /// Every wait in seconds, by partition.
    pub waits: BTreeMap<Option<Text>, Vec<u32>>,
    pub roofline: Survey,
    pub span: Option<(Timestamp, Timestamp)>,
}

impl Overview {
    pub fn new(filter: &Filter, zone: &TimeZone) -> Self {
        let waste_by = |key| Usage::new(&[key], filter, zone);
        Self {
            by_day: Usage::new(&[Key::Day], filter, zone),
            by_state: Usage::new(&[Key::State], filter, zone),
            by_user: waste_by(Key::User),
            by_account: waste_by(Key::Account),
            by_name: waste_by(Key::Name),
            efficiencies: Default::default(),
            waits: BTreeMap::new(),
            roofline: Survey::default(),
            span: None,
        }
    }

    pub fn add(&mut self, run: &Run) -> Result<()> {
        [&mut self.by_day, &mut self.by_state].into_iter().try_for_each(|usage| usage.add(run))?;
        [&mut self.by_user, &mut self.by_account, &mut self.by_name]
            .into_iter()
            .try_for_each(|usage| usage.add(run))?;
        let cpu = run.cpu_efficiency().filter(|_| !run.cpu_is_implausible());
        let time = run.time_efficiency().filter(|_| run.outcome.is_finished());
        for (tenths, share) in self.efficiencies.iter_mut().zip([cpu, run.memory_efficiency(), time]) {
            share.into_iter().for_each(|share| tenths[((share * 10.0) as usize).min(9)] += 1);
        }
        if let Some(wait) = run.wait() {
            let waits = self.waits.entry(run.association.partition.clone()).or_default();
            waits.push(wait.0.try_into().unwrap_or(u32::MAX));
        }
        points_of(run).iter().for_each(|point| self.roofline.add(point));
        if let Some((first, last)) = run.first_seen().zip(run.last_seen()) {
            self.span = Some(self.span.map_or((first, last), |(from, to)| (from.min(first), to.max(last))));
        }
        Ok(())
    }
}
