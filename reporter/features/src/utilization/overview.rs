//! What the page of `sledger report` shows of utilisation.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    fact::{Body, FactQuery},
    inquiry::Inquiry,
    key::Key,
    machine::{Covered, Resource},
    query::Filter,
};
use sledger_record::Timestamp;

use super::{Calculation, Machine, Utilization, window};

const MOST_PERIODS: i64 = 130;

pub struct Overview {
    pub period: Key,
    /// Of CPUs, and of GPUs and memory where there are any.
    pub over_time: Vec<(Resource, Utilization)>,
    pub cpus_by_partition: Utilization,
    pub gpus_by_type: Utilization,
}

impl Overview {
    /// `None` where no capacity is known, which is so for all but admins.
    pub fn gather(inquiry: Inquiry, filter: &Filter, zone: &TimeZone) -> Result<Option<Self>> {
        let covered =
            FactQuery { since: filter.since, until: filter.until, ..FactQuery::of(&[Covered::KIND]) };
        if inquiry.facts(&covered)?.is_empty() {
            return Ok(None);
        }
        let (now, machine) = (Timestamp::now(), Machine::read(inquiry, filter)?);
        let window = window(filter, &machine, now);
        let days = (window.end - window.start) / 86_400;
        let fitting = [(Key::Day, 1), (Key::Week, 7), (Key::Month, 30)]
            .into_iter()
            .find(|(_, length)| days / length < MOST_PERIODS);
        let period = fitting.map_or(Key::Year, |(period, _)| period);
        let ask = |key, resource| {
            Calculation { next_key: Some(period), ..Calculation::new(&[key], resource, filter, zone)? }
                .ask_of(inquiry, &machine, now)
        };
        let (cpus_by_partition, gpus_by_type) =
            (ask(Key::Partition, Resource::Cpu)?, ask(Key::GpuType, Resource::Gpu)?);
        let mut over_time = Vec::new();
        for resource in [Resource::Cpu, Resource::Gpu, Resource::Mem] {
            let hours = ask(period, resource)?;
            over_time.extend((hours.total.capacity() > Some(0.0)).then_some((resource, hours)));
        }
        Ok((!over_time.is_empty()).then_some(Self { period, over_time, cpus_by_partition, gpus_by_type }))
    }
}
