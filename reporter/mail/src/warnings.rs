//! Applies the rules, and writes each person one mail.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use sledger_features::warnings::{Finding, RuleCheck, budget_in_words, of_budget};
use sledger_model::{
    accounts::{Subtree, budget::Budget},
    answer::{Answer, Caveats},
    inquiry::Inquiry,
    notice::Notice,
    query::{Filter, Ledger, Person, Viewer},
    rule::{Concern, Rule, Subject},
    table::human::count,
};
use sledger_record::{Seconds, Text, Timestamp};
use sledger_site::diagnostics::{fail_afterwards, show_caveats, warn};
use sledger_store::View;

use crate::outbox::{Outbox, owners, person};

/// Without a coordinator, those who ran jobs within this time hear of a budget.
const LATELY: Seconds = Seconds(30 * 86_400);

pub fn warnings(outbox: &mut Outbox) -> Result<()> {
    let (rules, most) = (outbox.rules.rules(outbox.now, &outbox.zone)?, outbox.rules.max_mails);
    let (mut by_user, people) = (BTreeMap::<Text, Vec<Finding>>::new(), RefCell::new(BTreeMap::new()));
    let person = |name: &Text, uid| {
        people.borrow_mut().entry(name.clone()).or_insert_with(|| person(name, uid)).clone()
    };
    for rule in &rules {
        outbox.view.change_viewer(Viewer::Admin);
        let findings = match &rule.subject {
            // One mistyped rate must not silence the other rules.
            Subject::Budgets(share) => of_budgets(outbox, rule, *share).unwrap_or_else(|error| {
                fail_afterwards(format_args!("budgets were not checked: {error:#}"));
                Vec::new()
            }),
            Subject::Jobs(test) => {
                let Outbox { view, filter, now, zone, rules: settings, .. } = &*outbox;
                let told = |user: &str, rule: &str| view.store().recent_notices(user, rule);
                let owner = &|person: &Person| view.store().with_holdings(Viewer::owner(person.clone()));
                let caveats = Caveats::default();
                let check = RuleCheck {
                    inquiry: Inquiry::new(view, &caveats),
                    filter,
                    now: *now,
                    zone,
                    settings,
                    person: &person,
                    owner,
                    told: &told,
                };
                let (findings, nameless) = check.findings(rule, test)?;
                show_caveats(Answer::new((), caveats.so_far()), zone);
                if nameless > 0 {
                    warn(format_args!(
                        "{}: nobody is told of {} without a user's name",
                        rule.name,
                        count(nameless, "run")
                    ));
                }
                findings
            }
        };
        let mut users = Vec::from_iter(findings.iter().map(|finding| &finding.person.name));
        users.sort();
        users.dedup();
        if users.len() > most {
            let fault = format!(
                "the rule {} would warn {}, and max_mails is {most}, so it warns none. Narrow it, or raise max_mails",
                rule.name,
                count(users.len() as u64, "user")
            );
            // A dry run is how an admin learns what the rule has caught.
            if !outbox.is_dry() {
                fail_afterwards(fault);
                continue;
            }
            warn(format_args!("{fault}. A dry run lists them all the same"));
        }
        for finding in findings {
            by_user.entry(finding.person.name.clone().unwrap_or_default()).or_default().push(finding);
        }
    }
    if by_user.len() > most && !outbox.is_dry() {
        let later = count((by_user.len() - most) as u64, "user");
        warn(format_args!("max_mails is {most}, so {later} will be warned in a later run"));
    }
    for (user, findings) in by_user.iter().take(if outbox.is_dry() { usize::MAX } else { most }) {
        outbox.write(user, findings.iter().map(notice).collect(), |view| {
            Answer::of(|caveats| compose(view, user, findings, caveats)).transpose()
        })?;
    }
    Ok(())
}

fn notice(Finding { rule, topic, job_ids, summary, .. }: &Finding) -> Notice {
    Notice {
        rule: rule.name.clone(),
        topic: topic.clone(),
        job_ids: job_ids.clone(),
        finding: format!("{}: {summary}", rule.finding),
        cure: rule.cure.clone(),
        ..Notice::default()
    }
}

fn compose(
    view: &mut View,
    user: &str,
    findings: &[Finding],
    caveats: &Caveats,
) -> Result<crate::compose::Mail> {
    let mut advised = Vec::new();
    for finding in findings {
        view.change_viewer(Viewer::owner(finding.person.clone()));
        let is_of_size = matches!(&finding.rule.subject, Subject::Jobs(test)
            if [Concern::Cpus, Concern::Memory].contains(&test.concern()));
        let worst =
            finding.examples.first().map(|it| &it.run).filter(|run| is_of_size && run.nodes() <= Some(1));
        let advice = worst.map(|run| sledger_features::advice::for_job(Inquiry::new(view, caveats), run));
        advised.push((finding, advice.transpose()?.flatten()));
    }
    Ok(crate::compose::warnings::mail(user, &advised))
}

fn of_budgets<'r>(outbox: &mut Outbox, rule: &'r Rule, share: f64) -> Result<Vec<Finding<'r>>> {
    // A budget counts all jobs, and is only known as of now.
    if (Filter { users: Vec::new(), owner: None, ..outbox.filter.clone() }) != Filter::default() {
        return Ok(Vec::new());
    }
    let (mut findings, mut due) = (Vec::new(), Vec::new());
    for budget in show_caveats(outbox.view.budgets()?, &outbox.zone).each {
        if let Some(topic) = of_budget(&budget, share, outbox.now)
            && !outbox.rules.exempts_account(&budget.account.name)
        {
            due.push((budget, topic));
        }
    }
    let accounts = BTreeSet::from_iter(due.iter().map(|(budget, _)| budget.account.name.clone()));
    let mut coordinators = BTreeMap::<Text, Vec<_>>::new();
    for (account, person) in outbox.coordinators_of(|account| accounts.contains(&account.name))? {
        coordinators.entry(account.name).or_default().push((account.cluster, person));
    }
    for (budget, topic) in due {
        let own = coordinators.get(&budget.account.name).into_iter().flatten();
        let own = own.filter(|(cluster, _)| cluster.is_none() || budget.account.is_on(cluster.as_deref()));
        let own =
            BTreeMap::from_iter(own.filter_map(|(_, person)| Some((person.name.clone()?, person.clone()))));
        let has_coordinators = !own.is_empty();
        for (name, person) in if has_coordinators { own } else { users_of(outbox, &budget)? } {
            if !outbox.is_selected(&person)
                || outbox.rules.exempts_person(&person)
                || outbox.was_told(&name, &rule.name, &topic)?
            {
                continue;
            }
            if has_coordinators || may_know(outbox, &person, &budget)? {
                let summary = budget_in_words(&budget, &outbox.zone).unwrap_or_default();
                let topic = Some(topic.clone());
                findings.push(Finding {
                    person,
                    rule,
                    topic,
                    job_ids: Vec::new(),
                    jobs: 0,
                    clusters: BTreeSet::new(),
                    summary,
                    examples: Vec::new(),
                });
            }
        }
    }
    Ok(findings)
}

/// Someone who has used an account need not belong to it.
fn may_know(outbox: &mut Outbox, person: &Person, budget: &Budget) -> Result<bool> {
    outbox.view.change_viewer(outbox.viewer(person)?);
    Ok(outbox.view.accounts_with_budgets()?.contains(&budget.account))
}

fn users_of(outbox: &mut Outbox, Budget { account, .. }: &Budget) -> Result<BTreeMap<Text, Person>> {
    outbox.view.change_viewer(Viewer::Admin);
    let under = Subtree::new(vec![account.clone()], &*outbox.view.tree()?);
    let since = Some(Timestamp(outbox.now.0.saturating_sub_unsigned(LATELY.0)));
    owners(&outbox.view, &Filter { under, since, ..Filter::default() })
}
