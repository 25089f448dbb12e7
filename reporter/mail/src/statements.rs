//! Sends each account's statement to its coordinators, once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_features::{
    selection::Selection,
    statement::{Statement, sheet::Sheet},
};
use sledger_model::{
    accounts::LATEST,
    answer::{Answer, Caveats},
    inquiry::Inquiry,
    notice::Notice,
    query::{Filter, Ledger, Person, Viewer},
    table::human::printable,
};
use sledger_record::{Text, Timestamp};
use sledger_site::diagnostics::warn;

use crate::{compose, outbox::Outbox};

/// Each is one account's. An account without coordinators has those of the nearest one above it.
pub fn statements(outbox: &mut Outbox, statements: &[Statement]) -> Result<()> {
    let mut coordinators = BTreeMap::<Text, BTreeMap<Text, Person>>::new();
    for (account, person) in outbox.coordinators()? {
        coordinators.entry(account.name).or_default().extend(person.name.clone().map(|name| (name, person)));
    }
    let since = statements.iter().filter_map(|it| it.since).min().unwrap_or_default();
    let told = outbox.view.store().notices((since, Timestamp(i64::MAX)))?.into_iter();
    let told = told.filter(|it| it.rule.as_str() == Notice::STATEMENT && !it.status.starts_with("refused"));
    let (told, tree, mut unsent) =
        (BTreeSet::from_iter(told.map(|it| (it.user, it.topic))), outbox.view.tree()?, Vec::new());
    for statement in statements {
        let bill = &statement.bills[0];
        let path = tree.place_at(tree.cluster_with(&bill.account), &bill.account, LATEST).path_from_root();
        let nearest =
            path.iter().rev().filter_map(|name| coordinators.get(name)).find(|people| !people.is_empty());
        let Some(people) = nearest.filter(|_| !bill.account.is_empty()) else {
            unsent.push(if bill.account.is_empty() {
                "the jobs without an account".into()
            } else {
                printable(&bill.account)
            });
            continue;
        };
        // An open month's is sent again when its total has changed.
        let number = bill.number().map_or("not yet closed".into(), |number| format!("number {number}"));
        let subject = format!("Statement of {} for {}, {number}", printable(&bill.account), bill.month);
        let topic = format!("{subject}: {}", statement.total().unwrap_or_default());
        for (user, person) in
            people.iter().filter(|(user, _)| !told.contains(&((*user).clone(), Some(topic.clone()))))
        {
            let is_admin = outbox.settings.admins.iter().any(|admin| admin.is(person));
            let viewer = if is_admin { Viewer::Admin } else { outbox.viewer(person)? };
            let notice = Notice {
                rule: Notice::STATEMENT.into(),
                topic: Some(topic.clone()),
                finding: topic.clone(),
                ..Notice::default()
            };
            let filter = Filter {
                accounts: vec![bill.account.clone()],
                since: statement.since,
                until: Some(statement.until),
                ..Filter::default()
            };
            outbox.write(user, vec![notice], |view| {
                view.change_viewer(viewer);
                let caveats = Caveats::default();
                let selection = Selection {
                    inquiry: Inquiry::new(&*view, &caveats),
                    filter,
                    zone: statement.zone.clone(),
                };
                let own = Statement::gather(&selection, statement.is_itemized)?;
                let mail = compose::statement::mail(user, &subject, Sheet::new(&own, &selection.filter)?);
                Ok(Answer::new(mail, caveats.so_far()))
            })?;
        }
    }
    if !unsent.is_empty() {
        warn(format_args!("nobody gets the statement of {}: there is no coordinator", unsent.join(", ")));
    }
    Ok(())
}
