//! Advice on a batch script, which is read and never run.

pub mod note;
mod options;
mod outlook;
mod request;
mod source;
pub mod text;

use std::sync::Arc;

use anyhow::{Result, bail};
use sledger_model::{
    answer::Caveat,
    books::tariff::Tariff,
    inquiry::Inquiry,
    job_limits::SiteLimits,
    money::Money,
    query::{Filter, Person, Query},
    recurring,
    run::Run,
    table::Column,
};
use sledger_record::{Association, MemoryPer, Text};

pub use self::source::Script;
use self::{
    options::Options,
    outlook::Outlook,
    request::{Submission, fixed_by},
    source::ChangedLine,
};
use super::{Advice, Advisor, Recommendation, asked::Asked, evidence::Evidence, history, text::lines};
use crate::{books::tariff_or_none, selection::Selection};

pub struct ScriptQuestion<'a> {
    pub script: &'a Script,
    /// The job's name, unless the script gives another.
    pub file_name: &'a str,
    pub me: &'a Person,
    pub min_runs: u32,
    /// Whether the changed script gets another file name, and so needs the job's name written into it.
    pub is_renamed: bool,
}

pub struct ScriptAdvice {
    pub row: Recommendation,
    /// The new script and its changed lines, or why no change would be safe.
    pub rewritten: Result<(Vec<u8>, Vec<ChangedLine>)>,
    jobs: u64,
    before: Outlook,
    after: Outlook,
    budget: Option<(Text, Money)>,
    tariff: Arc<Tariff>,
}

impl ScriptQuestion<'_> {
    pub fn ask(&self, Selection { inquiry, filter, .. }: &Selection) -> Result<ScriptAdvice> {
        let name = self.script.job_name().unwrap_or_else(|| self.file_name.to_owned());
        let (row, limits) = self.history(*inquiry, filter, &name)?;
        let latest = latest_run(*inquiry, &row)?;
        let read = self.script.options().and_then(|options| {
            let mut submission = Submission::read(&options, &row.advice.asked, &limits)?;
            submission.asked.fixed =
                fixed_by(&options, &self.script.steps(), &submission.asked, &row.advice.evidence);
            Ok((options, submission))
        });
        let tariff = tariff_or_none(*inquiry);
        let (options, Submission { asked, jobs }) = match read {
            Ok(read) => read,
            Err(cause) => {
                let (before, after) = Default::default();
                return Ok(ScriptAdvice {
                    row,
                    rewritten: Err(cause),
                    jobs: 1,
                    before,
                    after,
                    budget: None,
                    tariff,
                });
            }
        };
        let advice = Advice::new(row.advice.evidence, asked, &limits, self.min_runs);
        let mut values = Vec::from_iter(lines(&advice).into_iter().filter_map(|line| line.option));
        self.remark(*inquiry, latest.as_ref());
        let following = outlook::following(&advice);
        let outlook = |asked: &Asked| {
            let cost = outlook::cost(asked, jobs, advice.limits.as_ref(), latest.as_ref(), &tariff);
            anyhow::Ok(Outlook { cost, wait: outlook::wait(*inquiry, asked)? })
        };
        let before = outlook(&advice.asked)?;
        let after = if values.is_empty() { before } else { outlook(&following)? };
        let is_plain = name.chars().all(|it| it.is_alphanumeric() || "._-+".contains(it));
        if self.is_renamed && is_plain && !values.is_empty() && options.given("job-name").is_none() {
            values.push(("job-name", name));
        }
        let budget = tariff.has_rates().then(|| outlook::budget_left(*inquiry, &advice.asked.association));
        Ok(ScriptAdvice {
            rewritten: check_limits(&following, &advice).map(|()| self.script.with(&options, &values)),
            row: Recommendation { advice, ..row },
            jobs,
            before,
            after,
            budget: budget.transpose()?.flatten(),
            tariff,
        })
    }

    /// The caller's own job of that name. Failing that, the only one that they may see.
    fn history(&self, inquiry: Inquiry, filter: &Filter, name: &str) -> Result<(Recommendation, SiteLimits)> {
        let (typed, name) = (name, Text::from(&*recurring::without_numbers(name)));
        let gather = |filter: &Filter| match filter.names.is_empty() {
            true => Advisor::of_name(inquiry, filter, name.clone()),
            false => Advisor::of_history(inquiry, filter),
        };
        let is_chosen = filter.owner.is_some() || !filter.users.is_empty();
        let own = Filter {
            owner: (!is_chosen).then(|| self.me.clone()).or(filter.owner.clone()),
            ..filter.clone()
        };
        let mut advisor = gather(&own)?;
        // One user's runs are no evidence for another's job, unless the caller has asked for a dump's or a lab's.
        if advisor.is_empty() && !is_chosen && inquiry.sees_everyone() {
            advisor = gather(filter)?;
        }
        let limits = SiteLimits::ask(inquiry)?;
        advisor.limits = limits.clone();
        let options = self.script.options().ok();
        let clusters = options.as_ref().and_then(|options| options.value("clusters"));
        let mut rows = Vec::from_iter(advisor.into_rows_for(clusters, self.min_runs).take(2));
        if rows.iter().any(|row| row.has_namesakes) {
            let remark =
                "it has run on several clusters, and this advice fits its runs on all; --cluster chooses one";
            inquiry.caveats.add(Caveat::Remark(remark.into()));
        }
        if let [one, other] = &rows[..] {
            match one.name == other.name {
                true => bail!("several users have run {name:?}. Choose whose runs count with --user"),
                false => bail!("--name matches both {:?} and {:?}. Name one job", one.name, other.name),
            }
        }
        let unknown = || {
            let Filter { owner, users, accounts, .. } = own;
            let user = users.first().cloned().or(self.me.name.clone());
            let mut asked = usual_request(inquiry, Filter { owner, users, ..Filter::default() })?;
            if let [account] = &accounts[..] {
                Arc::make_mut(&mut asked.association).account = Some(account.clone());
            }
            let advice = Advice::new(Evidence::default(), asked, &limits, self.min_runs);
            anyhow::Ok(Recommendation { user, name: typed.into(), has_namesakes: false, advice })
        };
        Ok((rows.pop().map_or_else(unknown, Ok)?, limits))
    }

    fn remark(&self, inquiry: Inquiry, latest: Option<&Run>) {
        let line = latest.and_then(|run| run.request.submit_line.as_deref()).unwrap_or_default();
        let typed = Options::typed(line.split(' ').skip(1)).unwrap_or_default();
        let typed =
            Vec::from_iter(typed.names().filter(|name| *name != "job-name").map(|name| format!("--{name}")));
        let overridden = (!typed.is_empty()).then(|| {
            format!("its last run had {} on sbatch's command line. That overrides the script, and is not counted here", typed.join(", "))
        });
        let remarks = [
            (
                self.script.was_converted,
                "it was saved for Windows, which sbatch refuses; -o writes it for Unix",
            ),
            (
                self.script.has_late_options(),
                "sbatch ignores its #SBATCH lines after the first command, and so does this advice",
            ),
        ];
        let remarks = remarks.into_iter().filter(|(holds, _)| *holds).map(|(_, remark)| remark.to_owned());
        inquiry.caveats.extend(remarks.chain(overridden).map(Caveat::Remark));
    }
}

/// For a new job: only the account and the QOS of the user's latest.
fn usual_request(inquiry: Inquiry, own: Filter) -> Result<Asked> {
    let latest = inquiry
        .aside(|inquiry| inquiry.runs(&Query { newest_first: true, limit: Some(1), ..own.into() }))?
        .pop();
    let association =
        latest.map(|run| Association { partition: None, ..Association::clone(&run.association) });
    Ok(Asked { association: association.unwrap_or_default().into(), ..Asked::default() })
}

fn check_limits(asked: &Asked, advice: &Advice) -> Result<()> {
    let Some(limits) = &advice.limits else { return Ok(()) };
    let [time, memory] =
        [limits.time.map(|it| it.0), limits.node_memory.map(|it| it.0)].map(|it| it.map(|it| it as f64));
    // Slurm spreads tasks over more nodes where their memory needs that.
    let of_node = asked.memory.filter(|_| asked.layout.memory_per == Some(MemoryPer::Node));
    for (finding, asked, limit) in [(&advice.time, asked.time, time), (&advice.memory, of_node, memory)] {
        if let Some((asked, limit)) = asked.zip(limit).filter(|(asked, limit)| asked > limit) {
            let [asked, limit] = [asked, limit].map(|figure| finding.show(figure));
            bail!("it asks for {asked}, and cannot start where its partition and QOS allow {limit}");
        }
    }
    Ok(())
}

fn latest_run(inquiry: Inquiry, row: &Recommendation) -> Result<Option<Run>> {
    let (users, clusters) = (Vec::from_iter(row.user.clone()), Vec::from_iter(row.cluster().cloned()));
    let filter = Filter { users, clusters, ..Filter::default() };
    let query =
        Query { newest_first: true, limit: Some(1), ..filter.and(history::named(row.name.clone())).into() };
    Ok(inquiry.aside(|inquiry| inquiry.runs(&query))?.pop())
}

impl AsRef<Recommendation> for ScriptAdvice {
    fn as_ref(&self) -> &Recommendation {
        &self.row
    }
}

impl ScriptAdvice {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        let mut columns = Recommendation::columns();
        columns.extend([
            column("cost_at_most", "COST AT MOST", |row| row.after.cost.into()),
            column("budget_left", "BUDGET LEFT", |row| row.budget.as_ref().map(|(_, left)| *left).into()),
            column("wait_low_s", "WAIT FROM", |row| row.after.wait.map(|wait| wait.low).into()),
            column("wait_high_s", "WAIT TO", |row| row.after.wait.map(|wait| wait.high).into()),
            column("cost_at_most_before", "COST BEFORE", |row| row.before.cost.into()),
            column("wait_low_before_s", "WAIT FROM, BEFORE", |row| {
                row.before.wait.map(|wait| wait.low).into()
            }),
            column("wait_high_before_s", "WAIT TO, BEFORE", |row| {
                row.before.wait.map(|wait| wait.high).into()
            }),
        ]);
        columns
    }
}
