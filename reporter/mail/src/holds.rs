//! Tells an account's people that it is held, and that it has been released.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_model::{
    accounts::{AccountId, LATEST, hold::Hold},
    answer::Answer,
    fact::{Body, Fact, FactQuery},
    notice::Notice,
    query::Ledger,
};
use sledger_record::{Text, Timestamp};
use sledger_site::settings;

use crate::{
    compose::holds,
    outbox::{Outbox, person},
};

/// After this, a release is no news.
const LATELY_S: i64 = 86_400;

/// It goes by what has been told, so a run that was killed, or that reached `max_mails`, is made up for by the next.
pub fn holds(outbox: &mut Outbox) -> Result<()> {
    let query = FactQuery { since: Some(Timestamp(outbox.now.0 - LATELY_S)), ..FactQuery::of(&[Hold::KIND]) };
    // Of each account, only the latest.
    let of_account = |hold: Fact| (AccountId::new(Some(&hold.cluster), &hold.subject), hold);
    let latest = BTreeMap::from_iter(outbox.view.facts(&query)?.into_iter().map(of_account));
    let mut due = BTreeMap::<Text, Vec<&Fact>>::new();
    for (account, user) in people(outbox, &latest)? {
        let hold = &latest[&account];
        let was_told = |of_release| outbox.was_told(&user, Notice::HOLD, &topic(hold, of_release));
        let is_news =
            if hold.until.is_some() { was_told(false)? && !was_told(true)? } else { !was_told(false)? };
        if is_news && !outbox.rules.exempts_person(&person(&user, None)) {
            due.entry(user).or_default().push(hold);
        }
    }
    for (user, news) in due.iter().take(outbox.rules.max_mails) {
        let notice = |hold: &&Fact| Notice {
            rule: Notice::HOLD.into(),
            topic: Some(topic(hold, hold.until.is_some())),
            finding: holds::headline(hold),
            ..Notice::default()
        };
        let notices = news.iter().map(notice).collect();
        outbox.write(user, notices, |_| Ok(Answer::new(holds::mail(user, news), Vec::new())))?;
    }
    Ok(())
}

fn topic(Fact { subject, cluster, from, .. }: &Fact, of_release: bool) -> String {
    format!("{} of {subject}@{cluster} from {}", if of_release { "release" } else { "hold" }, from.0)
}

/// The members and coordinators of these accounts, and of those below them.
fn people(outbox: &Outbox, accounts: &BTreeMap<AccountId, Fact>) -> Result<BTreeSet<(AccountId, Text)>> {
    let (mut found, clusters) =
        (BTreeSet::new(), BTreeSet::from_iter(accounts.keys().map(|id| id.cluster.as_deref())));
    if clusters.is_empty() {
        return Ok(found);
    }
    let mut all = outbox.view.store().members()?;
    all.extend(
        outbox.coordinators()?.into_iter().filter_map(|(account, person)| Some((account, person.name?))),
    );
    for account in settings::accounts()? {
        all.extend(
            account.members.into_iter().flatten().map(|user| (AccountId::new(None, &account.name), user)),
        );
    }
    let tree = outbox.view.tree()?;
    for (own, user) in all {
        for cluster in clusters.iter().copied().filter(|cluster| own.is_on(*cluster)) {
            let above = tree
                .place_at(cluster, &own.name, LATEST)
                .path
                .into_iter()
                .map(|it| AccountId::new(cluster, &it));
            found.extend(
                above.filter(|account| accounts.contains_key(account)).map(|account| (account, user.clone())),
            );
        }
    }
    Ok(found)
}
