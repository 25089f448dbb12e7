//! The one line that sbatch may show: the request is far above what the job has used, or the budget may not cover it.

use std::{env, path::Path};

use anyhow::Result;
use sledger_draw::html::links::shell_word;
use sledger_model::{
    inquiry::Inquiry,
    job_limits::SiteLimits,
    money::Money,
    query::{Filter, Person},
    recurring,
    table::human::count,
};
use sledger_record::Timestamp;

use super::{latest_run, options::Options, outlook, request::Submission, usual_request};
use crate::advice::{Advice, Advisor, Finding, MIN_RUNS, history::horizon};

/// A request is far above the advice at this many times as much, and at least so much more: 4G, an hour, 4 CPUs.
const FAR: f64 = 4.0;
const LEAST_EXCESS: [f64; 3] = [(4_u64 << 30) as f64, 3600.0, 4.0];

/// `words` are sbatch's options, and then its script if it has one.
pub fn note(inquiry: Inquiry, me: &Person, words: &[String]) -> Result<Option<String>> {
    let (options, script) = Options::read_until_command(words.iter().map(|word| word.as_str().into()))?;
    let script = script.as_ref().map(|script| Path::new(&script.text));
    let name = options.value("job-name").or_else(|| script?.file_name()?.to_str()).unwrap_or("sbatch");
    let name = recurring::without_numbers(name);
    let mine =
        Filter { owner: Some(me.clone()), since: Some(horizon(Timestamp::now())), ..Filter::default() };
    let row = Advisor::of_name(inquiry, &mine, (*name).into())?
        .into_rows_for(options.value("clusters"), MIN_RUNS)
        .next();
    let (site, tariff) = (SiteLimits::ask(inquiry)?, inquiry.tariff()?);
    if tariff.has_rates() {
        let latest = match &row {
            Some(row) => latest_run(inquiry, row)?,
            None => None,
        };
        let usual =
            row.as_ref().map_or_else(|| usual_request(inquiry, mine), |row| Ok(row.advice.asked.clone()))?;
        let Submission { asked, jobs } = Submission::read(&options, &usual, &site)?;
        let limits = site.of(&asked.association, asked.nodes.unwrap_or(1));
        let cost =
            outlook::cost(&asked, jobs, limits.as_ref(), latest.as_ref(), &tariff).filter(|cost| cost.0 > 0);
        if let Some(cost) = cost
            && let Some((account, left)) = outlook::budget_left(inquiry, &asked.association)?
            && cost > left
        {
            let [cost, left] =
                [cost, left.max(Money(0))].map(|amount| amount.in_currency(tariff.currency.as_ref()));
            return Ok(Some(format!(
                "this job can cost {cost}, and the budget of {account} has {left} left"
            )));
        }
    }
    // These names are not one job's.
    let Some(row) = row.filter(|_| !["wrap", "sbatch"].contains(&&*name)) else { return Ok(None) };
    let asked = Submission::read(&options, &row.advice.asked, &site)?.asked;
    let advice = Advice::new(row.advice.evidence, asked, &site, MIN_RUNS);
    let far = [("of memory", &advice.memory), ("of time", &advice.time_on_same_cpus), ("CPUs", &advice.cpus)];
    let far = far
        .into_iter()
        .zip(LEAST_EXCESS)
        .filter_map(|((what, finding), least)| far_above(what, finding, least));
    let Some(far) = far.reduce(|all, next| format!("{all}, {next}")) else { return Ok(None) };
    let how = script.map_or(format!("--me --name {}", shell_word(&name)), |script| {
        let here = env::current_dir().unwrap_or_default();
        shell_word(&script.strip_prefix(here).unwrap_or(script).to_string_lossy())
    });
    Ok(Some(format!(
        "{} of {name} used at most {far}. See: sledger advise {how}",
        count(advice.evidence.time.runs.into(), "completed run")
    )))
}

fn far_above(what: &str, finding: &Finding, least_excess: f64) -> Option<String> {
    let (asked, advised) = finding.asked.zip(finding.change())?;
    let [used, shown] = [finding.most_used(), asked].map(|figure| finding.show(figure));
    (asked >= FAR * advised && asked - advised >= least_excess)
        .then(|| format!("{used} of the {shown} {what}"))
}
