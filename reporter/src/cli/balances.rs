//! `sledger export --to ondemand`. Whoever can read a file sees all of it, so each file has one user's balances.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, Permissions},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use nix::unistd::Uid;
use sledger_draw::file::write_whole;
use sledger_features::{accounts::budgets::remarks, export::ondemand};
use sledger_model::{
    accounts::budget::Budgets,
    answer::{Caveat, Caveats},
    grouping::{Grouping, Groupings},
    inquiry::Inquiry,
    key::Key,
    query::{Filter, Person, Viewer},
    table::human::count,
};
use sledger_record::Text;
use sledger_site::{
    diagnostics::{WrongUsage, stdout},
    names,
    settings::{self, Settings},
};
use sledger_store::View;

use super::selection::{SelectionArgs, answer};

const ENDING: &str = "json";

/// Says what it has written.
pub fn export(selection: &SelectionArgs, output: &Path) -> Result<String> {
    let filter = selection.filter.filter(&selection.zone())?;
    let is_for_all =
        output.is_dir() || (output != Path::new("-") && output.extension().is_none() && !output.exists());
    let user = match &filter.users[..] {
        _ if (Filter { users: Vec::new(), owner: None, ..filter.clone() }) != Filter::default() => {
            bail!(WrongUsage("a balance counts all jobs, so --to ondemand takes no filter but -u".into()))
        }
        [] if is_for_all => None,
        [] => Some(names::me()),
        [name] if !is_for_all => {
            Some(names::called(name).with_context(|| format!("this host knows no user {name:?}"))?)
        }
        _ => bail!(WrongUsage("a file has one user's balances, and a folder everyone's".into())),
    };
    answer(&selection.zone(), |caveats| match (selection.source.client()?, user) {
        (Some(server), Some(user)) if user == names::me() => {
            write_one(output, &user, of_caller(Inquiry::new(&server, caveats))?, caveats)
        }
        (Some(_), _) => {
            bail!("the balances of others are written on the store's host; for your own, name a .json file")
        }
        (None, user) => {
            let mut gate = Gate::of(selection.source.open_view(&[], &selection.zone())?, caveats)?;
            match user {
                Some(user) => write_one(output, &user, gate.budgets_of(&user)?, caveats),
                None => write_all(output, gate, caveats),
            }
        }
    })
}

/// The server gives an admin every budget, and their own dashboard should warn of those that they use.
fn of_caller(inquiry: Inquiry) -> Result<Budgets> {
    let mut budgets = inquiry.budgets()?;
    if inquiry.sees_everyone() {
        let used = labels(inquiry, &Filter { owner: Some(names::me()), ..Filter::default() }, Key::Account)?;
        budgets.each.retain(|budget| used.contains(&budget.account.name));
    }
    Ok(budgets)
}

fn labels(inquiry: Inquiry, filter: &Filter, key: Key) -> Result<BTreeSet<Text>> {
    let by =
        Groupings::new(vec![Grouping { splits: vec![key.split()], ..Grouping::default() }], &TimeZone::UTC);
    let groups = inquiry.aside(|inquiry| inquiry.group(filter, &by))?.groups.concat();
    Ok(groups.into_iter().filter_map(|mut group| group.labels.remove(0)).collect())
}

/// Everyone's budgets are added up once, and the store then says which of them each user may know.
struct Gate {
    view: View,
    settings: Settings,
    all: Budgets,
}

impl Gate {
    fn of(view: View, caveats: &Caveats) -> Result<Self> {
        Ok(Self { all: Inquiry::new(&view, caveats).budgets()?, settings: Settings::load()?, view })
    }

    fn budgets_of(&mut self, person: &Person) -> Result<Budgets> {
        let coordinated = self.view.coordinated_by(person, self.settings.coordinated_by(person))?;
        self.view.change_viewer(Viewer::user(person.clone(), coordinated));
        self.view.budgets_as_in(&self.all.each)?.context("a budget has changed meanwhile; try again")
    }

    /// Whoever may have a balance, as far as this host knows them.
    fn people(&self, caveats: &Caveats) -> Result<BTreeSet<Text>> {
        let mut users = labels(Inquiry::new(&self.view, caveats), &Filter::default(), Key::User)?;
        let store = self.view.store();
        users.extend([store.members()?, store.coordinators()?].concat().into_iter().map(|(_, name)| name));
        users.extend(
            settings::accounts()?.iter().flat_map(|account| account.members.iter().flatten().cloned()),
        );
        let listed = self.settings.coordinators.values().flatten();
        users.extend(listed.filter_map(|user| names::person(user.uid()?).name));
        Ok(users)
    }
}

fn write_one(output: &Path, user: &Person, budgets: Budgets, caveats: &Caveats) -> Result<String> {
    let (name, mut balances) = (user.name.as_ref().context("your uid has no name")?, 0);
    caveats.extend(remarks(&budgets).into_iter().map(Caveat::Remark));
    if output == Path::new("-") {
        let mut out = stdout();
        balances = ondemand::write(&mut out, name, budgets)?;
        out.flush()?;
    } else {
        write_whole(output, |out| ondemand::write(out, name, budgets).map(|written| balances = written))?;
    }
    Ok(format!("{} of {name}; for every user's, name a folder", count(balances, "balance")))
}

/// Those who have a file already get a new one, so that no balance outlasts a membership.
fn write_all(folder: &Path, mut gate: Gate, caveats: &Caveats) -> Result<String> {
    ensure!(
        Uid::effective().is_root(),
        "only root can give each user their file; for your own, name a .json file"
    );
    let prepare = || {
        if !folder.exists() {
            DirBuilder::new().mode(0o700).create(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o711))?;
        }
        let found = fs::metadata(folder)?;
        ensure!(
            found.uid() == 0 && found.mode() & 0o022 == 0,
            "it must be root's, and only root may write in it"
        );
        ensure!(found.mode() & 0o011 != 0, "users could not reach their files; give it the mode 711");
        let files = fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(Vec::from_iter(
            files.filter_map(|file| Some(Text::from(file.strip_suffix(ENDING)?.strip_suffix('.')?))),
        ))
    };
    let (mut users, mut files, mut balances) = (gate.people(caveats)?, 0, 0);
    users.extend(prepare().with_context(|| format!("cannot use the folder {}", folder.display()))?);
    caveats.extend(remarks(&gate.all).into_iter().map(Caveat::Remark));
    for name in users.iter().filter(|name| !name.contains('/')) {
        let Some(person) = names::called(name) else { continue };
        let budgets = gate.budgets_of(&person)?;
        write_whole(&folder.join(format!("{name}.{ENDING}")), |out| {
            out.get_ref().set_permissions(Permissions::from_mode(0o600))?;
            fchown(out.get_ref(), Some(person.uid), None)?;
            ondemand::write(out, name, budgets).map(|written| balances += written)
        })?;
        files += 1;
    }
    Ok(format!("{}, in a file for each of {}", count(balances, "balance"), count(files, "user")))
}
