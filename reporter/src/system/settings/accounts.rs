//! Reads `[accounts.NAME]`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_record::{Text, Timestamp};
use toml::de::DeTable;

use super::tariff::{File, Item, read};
use crate::model::{
    accounts::{Declared, Entry, Tree, lower_case},
    money::Money,
};

const DEEPEST: usize = 100;

/// Each parent that an account has had, from when, and where that is said.
type Parents<'a> = Vec<(Timestamp, Text, Item<'a>)>;

/// As the file has them at this moment.
pub fn accounts() -> Result<Vec<Declared>> {
    read(|file| file.accounts(&file.top()?))
}

/// For where Slurm's cannot be had.
pub fn tree() -> Result<Tree> {
    Tree::new(&accounts()?, &[])
}

impl File<'_> {
    /// A parent that has no section of its own is among them too.
    pub(super) fn accounts(self, top: &DeTable) -> Result<Vec<Declared>> {
        let Some(section) = top.get("accounts") else { return Ok(Vec::new()) };
        let (sections, zone) = (section.get_ref().as_table(), &self.zone(top)?);
        let sections =
            sections.ok_or_else(|| self.fault(section.span(), "expected sections [accounts.NAME]"))?;
        let (mut accounts, mut parents) = (BTreeMap::new(), BTreeMap::new());
        for (key, item) in sections {
            let name = lower_case(key.get_ref().trim());
            let (account, own) = self.account(&name, item, zone)?;
            let twice = "this account has another section; Slurm ignores the case of names";
            ensure!(accounts.insert(name.clone(), account).is_none(), self.fault(key.span(), twice));
            parents.insert(name, own);
        }
        for (name, own) in &parents {
            for (from, parent, item) in own {
                self.check_way_up(name, (*from, item), &parents)?;
                accounts
                    .entry(parent.clone())
                    .or_insert_with(|| Declared { name: parent.clone(), ..Declared::default() });
            }
        }
        Ok(accounts.into_values().collect())
    }

    fn account<'a>(self, name: &Text, item: Item<'a>, zone: &TimeZone) -> Result<(Declared, Parents<'a>)> {
        let table = self.table(item, &["parent", "moves", "members", "budget", "from", "until"], false)?;
        let mut parents = Parents::new();
        if let Some(item) = table.get("parent") {
            parents.push((Timestamp(i64::MIN), lower_case(&self.text(item)?), item));
        }
        let mut entry =
            Entry { first_parent: parents.first().map(|first| first.1.clone()), ..Entry::default() };
        for item in table.get("moves").map(|list| self.list(list)).transpose()?.unwrap_or_default() {
            let keys = self.table(item, &["from", "parent"], true)?;
            let both = keys.get("from").zip(keys.get("parent"));
            let (from, parent) =
                both.ok_or_else(|| self.fault(item.span(), "a move needs `from` and `parent`"))?;
            let (at, name) = (self.moment(from, zone)?, lower_case(&self.text(parent)?));
            let is_later = parents.last().is_none_or(|(last, ..)| *last < at);
            ensure!(is_later, self.fault(from.span(), "each move must be later than the one before it"));
            entry.move_to(Some(name.clone()), at);
            parents.push((at, name, parent));
        }

        let [from, until] =
            ["from", "until"].map(|key| table.get(key).map(|item| self.moment(item, zone)).transpose());
        let (from, until) = (from?, until?);
        let budget = table.get("budget").map(|item| self.decimal(item, Money::parse)).transpose()?;
        if let Some(item) = table.get("from").or(table.get("until")).filter(|_| budget.is_none()) {
            let cause = "this dates a budget, and there is none. A move is `moves = [{ from = DATE, parent = \"NAME\" }]`";
            return Err(self.fault(item.span(), cause));
        } else if let Some(item) = table.get("until").filter(|_| until <= from) {
            return Err(self.fault(item.span(), "it must be later than `from`"));
        }
        let names = |list| self.list(list)?.into_iter().map(|item| self.text(item)).collect::<Result<_>>();
        let members = table.get("members").map(names).transpose()?;
        Ok((Declared { name: name.clone(), entry, members, budget, from, until }, parents))
    }

    fn list<'a>(self, item: Item<'a>) -> Result<Vec<Item<'a>>> {
        let items =
            item.get_ref().as_array().ok_or_else(|| self.fault(item.span(), "expected a list in [ ]"))?;
        Ok(items.iter().collect())
    }

    /// A loop begins when one of its accounts gets its parent, and is reported there.
    fn check_way_up(
        self,
        name: &Text,
        (at, item): (Timestamp, Item),
        parents: &BTreeMap<Text, Parents>,
    ) -> Result<()> {
        let parent_of = |name: &&Text| Some(&parents.get(*name)?.iter().rfind(|(from, ..)| *from <= at)?.1);
        let mut way = vec![name.as_str()];
        for parent in std::iter::successors(parent_of(&name), parent_of) {
            if parent == name {
                let cause = format_args!("this makes a loop: {} is below {name}", way.join(" is below "));
                return Err(self.fault(item.span(), cause));
            } else if way.contains(&parent.as_str()) {
                break;
            }
            way.push(parent);
            ensure!(
                way.len() <= DEEPEST,
                self.fault(item.span(), format_args!("a tree may have {DEEPEST} levels at most"))
            );
        }
        Ok(())
    }
}
