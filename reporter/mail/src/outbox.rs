//! Where warnings and digests are written, kept and sent.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process,
};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use sledger_draw::file;
use sledger_model::{
    accounts::AccountId,
    answer::Answer,
    grouping::{Group, Grouping, Groupings, Split},
    merge::forgotten::is_pseudonym,
    notice::Notice,
    query::{Filter, Ledger, Person, Viewer},
    table::human::count,
};
use sledger_record::{Text, Timestamp};
use sledger_site::{
    diagnostics::{fail_afterwards, heed_damage, warn},
    names,
    settings::{self, NotifySettings, Settings, UserSetting},
};
use sledger_store::{Duty, MailQueue, View};

use crate::{
    address::AddressBook,
    compose::{Body, Mail, Templates},
    mailer::Mailer,
    message::Heading,
    undelivered::Undelivered,
};

pub enum Delivery {
    Mail,
    /// The site's own script passes the findings on.
    OnlyRecord,
    /// Changes nothing. With a folder, each mail is written there.
    DryRun(Option<PathBuf>),
}

pub struct Outbox {
    pub(super) view: View,
    pub(super) filter: Filter,
    pub(super) now: Timestamp,
    pub(super) zone: TimeZone,
    pub(super) settings: Settings,
    pub(super) rules: NotifySettings,
    delivery: Delivery,
    addresses: AddressBook,
    templates: Templates,
    mailer: Option<Mailer>,
    /// Who has it is the only one to decide what is due.
    _duty: Option<File>,
    written: Vec<Notice>,
}

impl Outbox {
    /// Waits for any other that is not a dry run. The filter's end stands for now.
    pub fn open(view: View, filter: Filter, zone: TimeZone, delivery: Delivery) -> Result<Self> {
        let (mail, dir) = (settings::mail()?, view.store().dir().map(Path::to_owned));
        let mailer = matches!(delivery, Delivery::Mail).then(Mailer::open).transpose()?;
        let take_on_duty = || {
            ensure!(
                view.store().is_writable(),
                "you may not write to the store, where it is kept what was sent"
            );
            MailQueue::provide(&dir.context("with --data there is only --dry-run")?)?.take_on(Duty::Notifying)
        };
        Ok(Self {
            _duty: (!matches!(delivery, Delivery::DryRun(_))).then(take_on_duty).transpose()?,
            now: filter.until.unwrap_or_else(Timestamp::now),
            settings: Settings::load()?,
            rules: settings::notify()?,
            addresses: AddressBook::new(mail.as_ref()),
            templates: Templates::load(mail.as_ref().and_then(|mail| mail.templates.as_deref()))?,
            written: Vec::new(),
            view,
            filter,
            zone,
            delivery,
            mailer,
        })
    }

    pub(super) fn is_dry(&self) -> bool {
        matches!(self.delivery, Delivery::DryRun(_))
    }

    /// Whether `-u` and `--me` let mail go to them.
    pub(super) fn is_selected(&self, person: &Person) -> bool {
        let is_them = |user: &Text| person.name.as_ref() == Some(user) || user.parse() == Ok(person.uid);
        (self.filter.users.is_empty() || self.filter.users.iter().any(is_them))
            && self.filter.owner.as_ref().is_none_or(|owner| owner.uid == person.uid)
    }

    /// Those of sledger.toml and those of Slurm.
    pub(super) fn coordinators(&self) -> Result<Vec<(AccountId, Person)>> {
        self.coordinators_of(|_| true)
    }

    /// Looking a name up takes a while, so only those of these accounts are.
    pub(super) fn coordinators_of(
        &self,
        is_wanted: impl Fn(&AccountId) -> bool,
    ) -> Result<Vec<(AccountId, Person)>> {
        let listed = self.settings.coordinators.iter().flat_map(|(account, users)| {
            users.iter().map(move |user| (AccountId::new(None, account), user.clone()))
        });
        let of_slurm = self.view.store().coordinators()?.into_iter();
        let all =
            listed.chain(of_slurm.map(|(account, name)| (account, UserSetting::Name(name.to_string()))));
        Ok(all
            .filter(|(account, _)| is_wanted(account))
            .map(|(account, user)| (account, listed_person(&user)))
            .collect())
    }

    /// With what they coordinate, and without an admin's rights.
    pub(super) fn viewer(&self, person: &Person) -> Result<Viewer> {
        let coordinated = self.view.coordinated_by(person, self.settings.coordinated_by(person))?;
        Ok(Viewer::user(person.clone(), coordinated))
    }

    pub(super) fn was_told(&self, user: &str, rule: &str, topic: &str) -> Result<bool> {
        let told = self.view.store().recent_notices(user, rule)?;
        Ok(told.iter().any(|notice| notice.topic.as_deref() == Some(topic)))
    }

    /// Writes one mail that holds these notices. `compose` is called only if somebody will read it.
    pub(super) fn write(
        &mut self,
        user: &Text,
        mut notices: Vec<Notice>,
        compose: impl FnOnce(&mut View) -> Result<Answer<Mail>>,
    ) -> Result<()> {
        if is_pseudonym(user) {
            return Ok(());
        }
        let to = match self.addresses.find(user) {
            Ok(to) => to,
            Err(error) => {
                warn(format_args!("{user} is told nothing: {error}; give them one in [mail.addresses]"));
                return Ok(());
            }
        };
        let status = match self.delivery {
            Delivery::Mail => Notice::WAITING,
            Delivery::OnlyRecord => Notice::NOT_MAILED,
            Delivery::DryRun(_) => Notice::DRY_RUN,
        };
        for notice in &mut notices {
            (notice.time, notice.user, notice.to) = (self.now, user.clone(), to.to_string());
            notice.status = status.into();
        }
        match (&self.delivery, &self.mailer) {
            (Delivery::DryRun(None), _) => {}
            (Delivery::DryRun(Some(folder)), _) => {
                let Body { text, html } = self.templates.fill(compose(&mut self.view)?, &self.zone)?;
                for (ending, part) in [("txt", text), ("html", html)] {
                    let path = folder.join(format!("{}.{ending}", file::name_part(user)));
                    file::write_whole(&path, |out| Ok(out.write_all(part.as_bytes())?))?;
                }
            }
            (_, None) => self.view.store().add_notices(&notices, None)?,
            (_, Some(mailer)) => {
                let mut subject = String::new();
                let mail = compose(&mut self.view)?.map(|mail| {
                    subject.clone_from(&mail.subject);
                    mail
                });
                let id = format!("{}-{}-{}", self.now.0, process::id(), self.written.len());
                let heading = Heading { to: &[to], subject: &subject, time: self.now, id: &id };
                let message =
                    mailer.letterhead.message(&heading, Some(self.templates.fill(mail, &self.zone)?))?;
                self.view.store().add_notices(&notices, Some(&message))?;
            }
        }
        self.written.extend(notices);
        Ok(())
    }

    /// Sends all that waits, from earlier runs too. Gives this run's notices.
    pub fn close(mut self) -> Result<Vec<Notice>> {
        let (Some(mailer), store) = (&self.mailer, self.view.store()) else { return Ok(self.written) };
        let (mut last, mut fault, mut refused) = (0, None, 0);
        while let Some(letter) = store.next_letter(last)? {
            last = letter.id;
            // The site may have been given a domain since the mail was written.
            let to = mailer.addresses.complete(&letter.to);
            let to = to.map_err(|error| Undelivered::Deferred(error.to_string()));
            let sent = to.and_then(|to| mailer.send(&to, &letter.message));
            let status = match sent.map_err(|error| error.unless_too_old(letter.time)) {
                Ok(()) => Notice::SENT.to_owned(),
                Err(Undelivered::Refused(cause)) => {
                    warn(format_args!("the mail to {} was not sent: {cause}", letter.to));
                    refused += 1;
                    format!("refused: {cause}")
                }
                Err(later) => match fault.insert(later) {
                    Undelivered::Down(_) => break,
                    _ => continue,
                },
            };
            store.close_letter(letter.id, &status)?;
            let own = self.written.iter_mut().filter(|it| it.to == letter.to && it.time == letter.time);
            own.for_each(|notice| notice.status = status.clone());
        }
        if let Some(fault) = fault {
            let waiting = count(store.waiting_letters()?.len() as u64, "mail");
            fail_afterwards(format_args!(
                "the next run will send {waiting}, which cannot be sent now: {fault}"
            ));
        } else if refused > 0 {
            fail_afterwards(format_args!(
                "{} will not be tried again. Correct the address in [mail.addresses], or exempt the user",
                count(refused, "refused mail")
            ));
        }
        drop(store);
        Ok(self.written)
    }
}

/// Whoever has the name on this host. If nobody does, it is the one whose run had that uid.
pub(super) fn person(name: &Text, uid: Option<u32>) -> Person {
    let here = UserSetting::Name(name.to_string()).uid();
    Person { uid: here.or(uid).unwrap_or(Person::NO_UID), name: Some(name.clone()) }
}

/// Of these runs, by name.
pub(super) fn owners(view: &View, filter: &Filter) -> Result<BTreeMap<Text, Person>> {
    let splits = ["user", "uid"].map(|field| Split::Field(field.into())).into();
    let groupings = Groupings::new(vec![Grouping { splits, ..Grouping::default() }], &TimeZone::UTC);
    let owner = |Group { labels, .. }: &Group| {
        // Where there is no name, the label is the uid.
        let name = labels[0].as_ref().filter(|_| labels[0] != labels[1])?;
        Some((name.clone(), person(name, labels[1].as_ref().and_then(|uid| uid.parse().ok()))))
    };
    Ok(heed_damage(view.group(filter, &groupings)?).groups[0].iter().filter_map(owner).collect())
}

pub(super) fn listed_person(user: &UserSetting) -> Person {
    match user {
        UserSetting::Uid(uid) => names::person(*uid),
        UserSetting::Name(name) => person(&name.as_str().into(), None),
    }
}

/// Gives the address.
pub fn send_test(to: &str) -> Result<String> {
    let mailer = Mailer::open()?;
    let (to, subject) = ([mailer.addresses.find(to)?], "A test from slurm-ledger");
    let mail = Mail {
        kind: "test",
        subject: subject.into(),
        title: subject.into(),
        lead: vec!["Mail from this cluster reaches you.".into()],
        ..Mail::default()
    };
    let body = Templates::load(mailer.settings.templates.as_deref())?
        .fill(Answer::new(mail, Vec::new()), &TimeZone::UTC)?;
    let id = format!("{}-{}", Timestamp::now_ms(), process::id());
    let heading = Heading { to: &to, subject, time: Timestamp::now(), id: &id };
    mailer.send(&to[0], &mailer.letterhead.message(&heading, Some(body))?)?;
    Ok(to[0].to_string())
}
