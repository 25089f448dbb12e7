//! Reads `[accounts.NAME]`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::{Declared, Entry, Tree, lower_case},
    money::Money,
};
use sledger_record::{Text, Timestamp};

use super::file::{File, Item, LastRead, Sections, read};

const DEEPEST: usize = 100;

/// Each parent that an account has had, from when, and where that is said.
type Parents<'a> = Vec<(Timestamp, Text, Item<'a>)>;

/// As the file has them at this moment.
pub fn accounts() -> Result<Vec<Declared>> {
    static LAST: LastRead<Vec<Declared>> = LastRead::new();
    read(&LAST, &["billing.rates", "billing.discounts", "energy"], declared)
}

/// For where Slurm's cannot be had.
pub fn tree() -> Result<Tree> {
    Tree::new(&accounts()?, &[])
}

/// A parent that has no section of its own is among them too.
pub(super) fn declared(all: &Sections) -> Result<Vec<Declared>> {
    let Some((file, section)) = all.get("accounts")? else { return Ok(Vec::new()) };
    let (sections, zone) = (section.get_ref().as_table(), &all.zone()?);
    let sections = sections.ok_or_else(|| file.fault(section.span(), "expected sections [accounts.NAME]"))?;
    let (mut accounts, mut parents) = (BTreeMap::new(), BTreeMap::new());
    for (key, item) in sections {
        let name = lower_case(key.get_ref().trim());
        let (account, own) = account(file, &name, item, zone)?;
        let twice = "this account has another section; Slurm ignores the case of names";
        ensure!(accounts.insert(name.clone(), account).is_none(), file.fault(key.span(), twice));
        parents.insert(name, own);
    }
    for (name, own) in &parents {
        for (from, parent, item) in own {
            check_way_up(file, name, (*from, item), &parents)?;
            accounts
                .entry(parent.clone())
                .or_insert_with(|| Declared { name: parent.clone(), ..Declared::default() });
        }
    }
    Ok(accounts.into_values().collect())
}

fn account<'a>(file: File, name: &Text, item: Item<'a>, zone: &TimeZone) -> Result<(Declared, Parents<'a>)> {
    let keys = ["parent", "moves", "members", "budget", "from", "until", "free_per_month", "reference"];
    let table = file.table(item, &keys, false)?;
    let mut parents = Parents::new();
    if let Some(item) = table.get("parent") {
        parents.push((Timestamp(i64::MIN), lower_case(&file.text(item)?), item));
    }
    let mut entry = Entry { first_parent: parents.first().map(|first| first.1.clone()), ..Entry::default() };
    for item in table.get("moves").map(|list| file.list(list)).transpose()?.unwrap_or_default() {
        let keys = file.table(item, &["from", "parent"], true)?;
        let both = keys.get("from").zip(keys.get("parent"));
        let (from, parent) =
            both.ok_or_else(|| file.fault(item.span(), "a move needs `from` and `parent`"))?;
        let (at, name) = (file.moment(from, zone)?, lower_case(&file.text(parent)?));
        let is_later = parents.last().is_none_or(|(last, ..)| *last < at);
        ensure!(is_later, file.fault(from.span(), "each move must be later than the one before it"));
        entry.move_to(Some(name.clone()), at);
        parents.push((at, name, parent));
    }

    let [from, until] =
        ["from", "until"].map(|key| table.get(key).map(|item| file.moment(item, zone)).transpose());
    let (from, until) = (from?, until?);
    let budget = table.get("budget").map(|item| file.decimal(item, Money::parse)).transpose()?;
    if let Some(item) = table.get("from").or(table.get("until")).filter(|_| budget.is_none()) {
        let cause = "this dates a budget, and there is none. A move is `moves = [{ from = DATE, parent = \"NAME\" }]`";
        return Err(file.fault(item.span(), cause));
    } else if let Some(item) = table.get("until").filter(|_| until <= from) {
        return Err(file.fault(item.span(), "it must be later than `from`"));
    }
    let names = |list| file.list(list)?.into_iter().map(|item| file.text(item)).collect::<Result<_>>();
    let members = table.get("members").map(names).transpose()?;
    let free_per_month =
        table.get("free_per_month").map(|item| file.decimal(item, Money::parse)).transpose()?;
    let reference = table.get("reference").map(|item| file.text(item)).transpose()?;
    Ok((
        Declared { name: name.clone(), entry, members, budget, from, until, free_per_month, reference },
        parents,
    ))
}

/// A loop begins when one of its accounts gets its parent, and is reported there.
fn check_way_up(
    file: File,
    name: &Text,
    (at, item): (Timestamp, Item),
    parents: &BTreeMap<Text, Parents>,
) -> Result<()> {
    let parent_of = |name: &&Text| Some(&parents.get(*name)?.iter().rfind(|(from, ..)| *from <= at)?.1);
    let mut way = vec![name.as_str()];
    for parent in std::iter::successors(parent_of(&name), parent_of) {
        if parent == name {
            let cause = format_args!("this makes a loop: {} is below {name}", way.join(" is below "));
            return Err(file.fault(item.span(), cause));
        } else if way.contains(&parent.as_str()) {
            break;
        }
        way.push(parent);
        ensure!(
            way.len() <= DEEPEST,
            file.fault(item.span(), format_args!("a tree may have {DEEPEST} levels at most"))
        );
    }
    Ok(())
}
