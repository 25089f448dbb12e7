//! Writes each person one digest of the last whole week or month, once.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_record::Text;

use super::desk::{Desk, listed_person, owners};
use crate::{
    model::{
        calendar::Period,
        key::Key,
        notice::Notice,
        query::{Filter, Ledger, Person, Viewer},
    },
    render::mail,
    report::{
        digest::{Digest, MOST_ROWS, Span},
        warnings::budget_in_words,
    },
    system::settings::Audience,
};

pub fn digests(desk: &mut Desk, period: Period) -> Result<()> {
    let span = Span::before(desk.now, period, &desk.zone)?;
    let mut budgets = if desk.filter.until.is_none() { desk.view.budgets()?.each } else { Vec::new() };
    budgets.retain(|budget| budget.until.is_none_or(|until| until > span.window.0));
    budgets.sort_by(|a, b| b.share_used().unwrap_or(0.0).total_cmp(&a.share_used().unwrap_or(0.0)));
    for (user, (person, roles)) in readers(desk, &span)? {
        let is_due = desk.is_selected(&person)
            && !desk.rules.exempts_person(&person)
            && !desk.was_told(&user, Notice::DIGEST, &span.label)?;
        if !is_due || !desk.view.store().wants_digests(&user)? {
            continue;
        }
        let mut parts = Vec::new();
        for role in roles {
            parts.extend(part(desk, &person, role, &span)?);
        }
        if parts.is_empty() {
            continue;
        }
        let is_admin = desk.settings.admins.iter().any(|admin| admin.is(&person));
        let notice = Notice {
            rule: Notice::DIGEST.into(),
            topic: Some(span.label.clone()),
            finding: format!(
                "{}. {}",
                span.label,
                Vec::from_iter(parts.iter().map(mail::digest::summary)).join(". ")
            ),
            ..Notice::default()
        };
        let viewer = if is_admin || budgets.is_empty() { None } else { Some(desk.viewer(&person)?) };
        let zone = desk.zone.clone();
        desk.write(&user, vec![notice], |view| {
            view.change_viewer(viewer.unwrap_or(Viewer::Admin));
            let known = view.accounts_with_budgets()?;
            let own = budgets.iter().filter(|budget| known.contains(&budget.account));
            let mut lines = Vec::from_iter(own.filter_map(|budget| budget_in_words(budget, &zone)));
            let more = lines.split_off(MOST_ROWS.min(lines.len())).len();
            lines.extend((more > 0).then(|| format!("And {more} more")));
            Ok(mail::digest::mail(&user, &span, &parts, lines, &zone))
        })?;
    }
    Ok(())
}

fn readers(desk: &Desk, span: &Span) -> Result<BTreeMap<Text, (Person, Vec<Audience>)>> {
    let mut readers = BTreeMap::<Text, (Person, Vec<Audience>)>::new();
    for role in [Audience::Users, Audience::Coordinators, Audience::Admins] {
        let people: Vec<Person> = match role {
            _ if !desk.rules.digests.contains(&role) => continue,
            Audience::Users => owners(&desk.view, &span.cut(&Filter::default()))?.into_values().collect(),
            Audience::Coordinators => desk.coordinators()?.into_iter().map(|(_, person)| person).collect(),
            Audience::Admins => desk.settings.admins.iter().map(listed_person).collect(),
        };
        for (name, person) in people.into_iter().filter_map(|person| Some((person.name.clone()?, person))) {
            let (_, roles) = readers.entry(name).or_insert((person, Vec::new()));
            roles.extend((!roles.contains(&role)).then_some(role));
        }
    }
    Ok(readers)
}

/// With its title.
fn part(desk: &mut Desk, person: &Person, role: Audience, span: &Span) -> Result<Option<(String, Digest)>> {
    let (viewer, waste_by) = match role {
        Audience::Users => (Viewer::owner(person.clone()), Key::Name),
        Audience::Coordinators => (desk.viewer(person)?, Key::User),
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
    desk.view.change_viewer(viewer);
    Ok(Digest::gather(&desk.view, &filter, span, waste_by)?.map(|digest| (title.to_owned(), digest)))
}
