//! Writes each person one digest of the last whole week or month, once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_features::{
    digest::{Digest, DigestPeriod, MOST_ROWS},
    warnings::budget_in_words,
};
use sledger_model::{
    accounts::budget::Budgets,
    answer::{Answer, Caveats},
    calendar::Period,
    inquiry::Inquiry,
    key::Key,
    notice::Notice,
    query::{Filter, Ledger, Person, Viewer},
};
use sledger_record::Text;
use sledger_site::{diagnostics::heed_damage, settings::Audience};

use crate::outbox::{Outbox, listed_person, owners};

pub fn digests(outbox: &mut Outbox, period: Period) -> Result<()> {
    let span = DigestPeriod::before(outbox.now, period, &outbox.zone)?;
    let budgets = outbox.filter.until.is_none().then(|| outbox.view.budgets()).transpose()?;
    let (Budgets { each: mut budgets, .. }, of_budgets) = budgets.map(Answer::into_parts).unwrap_or_default();
    budgets.retain(|budget| budget.until.is_none_or(|until| until > span.window.0));
    budgets.sort_by(|a, b| b.share_used().unwrap_or(0.0).total_cmp(&a.share_used().unwrap_or(0.0)));
    for (user, (person, roles)) in readers(outbox, &span)? {
        let is_due = outbox.is_selected(&person)
            && !outbox.rules.exempts_person(&person)
            && !outbox.was_told(&user, Notice::DIGEST, &span.label)?;
        if !is_due || !outbox.view.store().wants_digests(&user)? {
            continue;
        }
        let (mut parts, caveats) = (Vec::new(), Caveats::default());
        for role in roles {
            parts.extend(part(outbox, &person, role, &span, &caveats)?);
        }
        heed_damage(Answer::new((), caveats.so_far()));
        if parts.is_empty() {
            continue;
        }
        let is_admin = outbox.settings.admins.iter().any(|admin| admin.is(&person));
        let notice = Notice {
            rule: Notice::DIGEST.into(),
            topic: Some(span.label.clone()),
            finding: format!(
                "{}. {}",
                span.label,
                Vec::from_iter(parts.iter().map(crate::compose::digest::summary)).join(". ")
            ),
            ..Notice::default()
        };
        let viewer = if is_admin || budgets.is_empty() { None } else { Some(outbox.viewer(&person)?) };
        let zone = outbox.zone.clone();
        outbox.write(&user, vec![notice], |view| {
            view.change_viewer(viewer.unwrap_or(Viewer::Admin));
            let known = BTreeSet::from_iter(view.accounts_with_budgets()?);
            let own = budgets.iter().filter(|budget| known.contains(&budget.account));
            let mut lines = Vec::from_iter(own.filter_map(|budget| budget_in_words(budget, &zone)));
            let more = lines.split_off(MOST_ROWS.min(lines.len())).len();
            lines.extend((more > 0).then(|| format!("And {more} more")));
            caveats.extend(of_budgets.iter().filter(|_| !lines.is_empty()).cloned());
            Ok(Answer::new(
                crate::compose::digest::mail(&user, &span, &parts, lines, &zone),
                caveats.so_far(),
            ))
        })?;
    }
    Ok(())
}

fn readers(outbox: &Outbox, span: &DigestPeriod) -> Result<BTreeMap<Text, (Person, Vec<Audience>)>> {
    let mut readers = BTreeMap::<Text, (Person, Vec<Audience>)>::new();
    for role in [Audience::Users, Audience::Coordinators, Audience::Admins] {
        let people: Vec<Person> = match role {
            _ if !outbox.rules.digests.contains(&role) => continue,
            Audience::Users => owners(&outbox.view, &span.cut(&Filter::default()))?.into_values().collect(),
            Audience::Coordinators => outbox.coordinators()?.into_iter().map(|(_, person)| person).collect(),
            Audience::Admins => outbox.settings.admins.iter().map(listed_person).collect(),
        };
        for (name, person) in people.into_iter().filter_map(|person| Some((person.name.clone()?, person))) {
            let (_, roles) = readers.entry(name).or_insert((person, Vec::new()));
            roles.extend((!roles.contains(&role)).then_some(role));
        }
    }
    Ok(readers)
}

/// With its title.
fn part(
    outbox: &mut Outbox,
    person: &Person,
    role: Audience,
    span: &DigestPeriod,
    caveats: &Caveats,
) -> Result<Option<(String, Digest)>> {
    let (viewer, waste_by) = match role {
        Audience::Users => (Viewer::owner(person.clone()), Key::Name),
        Audience::Coordinators => (outbox.viewer(person)?, Key::User),
        Audience::Admins => (Viewer::Admin, Key::User),
    };
    let (title, filter) = match (&viewer, role) {
        (Viewer::Admin, _) => ("All jobs", Filter::default()),
        (Viewer::User { coordinated, .. }, Audience::Coordinators) if coordinated.is_empty() => {
            return Ok(None);
        }
        (Viewer::User { coordinated, .. }, Audience::Coordinators) => {
            ("Your accounts", Filter { under: coordinated.clone(), ..Filter::default() })
        }
        _ => ("Your jobs", Filter::default()),
    };
    outbox.view.change_viewer(viewer);
    Ok(Digest::gather(Inquiry::new(&outbox.view, caveats), &filter, span, waste_by)?
        .map(|digest| (title.to_owned(), digest)))
}
