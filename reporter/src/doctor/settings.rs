//! Whether sledger.toml says what its writer meant.

use std::collections::BTreeMap;

use sledger_model::{
    accounts::{AccountId, Subtree},
    books::rates::Conditions,
    grouping::{Grouping, Groupings, Split},
    inquiry::Inquiry,
    query::{Filter, Query},
};
use sledger_site::settings::{
    self, Settings, UserSetting,
    unknown::{UnknownKey, is_near, is_top_level},
};
use sledger_wire::Address;

use super::{
    finding::{Check, Finding},
    permissions::{Account, is_same, writable_by_all},
};

const SETTINGS: Check = Check("sledger.toml");

pub fn check() -> Vec<Finding> {
    let path = Settings::path();
    let access = Account::any_user().unreadable(SETTINGS, &path).or_else(|| writable_by_all(SETTINGS, &path));
    let (settings, unknown) = match Settings::read() {
        Ok(read) => read,
        Err(error) => {
            let cure = format!("correct {}", path.display());
            return vec![access.unwrap_or_else(|| SETTINGS.problem(format_args!("{error:#}"), cure))];
        }
    };
    let mut faults = Vec::from_iter(access);
    faults.extend(writable_by_all(SETTINGS, &Settings::billing_path()));
    faults.extend(unknown.iter().map(unknown_key));
    faults.extend(settings.coordinators.keys().filter_map(|account| misplaced("coordinators", account)));
    faults.extend(unknown_users(&settings));
    faults.extend(wrong_places(&settings));
    faults.extend(settings::tariff().err().map(|error| {
        SETTINGS.problem(format_args!("{error:#}"), "correct that line; the server needs no restart")
    }));
    if !path.exists() && !Settings::billing_path().exists() && faults.is_empty() {
        return vec![SETTINGS.skipped(format_args!("there is no {}", path.display()))];
    }
    SETTINGS.ok_unless(faults, path.display())
}

fn unknown_key(UnknownKey { name, line, nearest }: &UnknownKey) -> Finding {
    let (section, key) = name.rsplit_once('.').unwrap_or(("", name));
    let (place, nearest) =
        (format!("line {line} of {}", Settings::path().display()), nearest.as_deref().unwrap_or("none"));
    let found = format!("`{name}` in {place} is unknown and ignored");
    if is_near(key, nearest) {
        let found = format!("{found}; the nearest known key is `{nearest}`");
        SETTINGS.problem(found, format_args!("write `{nearest}` there"))
    } else if let Some(misplaced) = misplaced(section, key) {
        Finding { found, ..misplaced }
    } else {
        SETTINGS
            .warning(found, "if it is for a newer version, upgrade sledger on this host; otherwise remove it")
    }
}

/// In TOML, a line that is added at the end lands in the last section.
fn misplaced(section: &str, key: &str) -> Option<Finding> {
    (!["lab", "billing", "energy", "mail", "notify"].contains(&key) && is_top_level::<Settings>(key)).then(
        || {
            let cure = format!("move `{key}` above the first section of {}", Settings::path().display());
            SETTINGS
                .problem(format_args!("`{key}` stands in [{section}], where it has another meaning"), cure)
        },
    )
}

fn unknown_users(settings: &Settings) -> Vec<Finding> {
    let coordinators = settings.coordinators.values().flatten().map(|user| ("coordinators", user));
    let admins = settings.admins.iter().map(|user| ("admins", user));
    let exempt = settings::notify().unwrap_or_default().exempt_users;
    let listed = admins
        .chain(coordinators)
        .chain(settings.server_user.iter().map(|user| ("server_user", user)))
        .chain(exempt.iter().map(|user| ("exempt_users", user)));
    let finding =
        |(key, user): (&str, &UserSetting)| {
            let UserSetting::Name(name) = user else { return None };
            let cure = match user.uid() {
                None => "correct or remove the name",
                Some(uid) if key != "server_user" && *name == uid.to_string() => "write a uid without quotes",
                Some(_) => return None,
            };
            let restart = if key == "server_user" { ", and restart the server" } else { "" };
            let cure = format!("{cure} in {}{restart}", Settings::path().display());
            Some(SETTINGS.problem(
                format_args!("`{key}` names {name:?}, and no user on this host is called that"),
                cure,
            ))
        };
    listed.filter_map(finding).collect()
}

fn wrong_places(settings: &Settings) -> Vec<Finding> {
    let mut faults = Vec::new();
    let mut fault = |found: String, cure: &str| {
        faults.push(SETTINGS.problem(found, format_args!("{cure}, in {}", Settings::path().display())));
    };
    for (key, path) in
        [("store", &settings.store), ("socket", &settings.socket), ("munge_socket", &settings.munge_socket)]
    {
        if let Some(path) = path.as_ref().filter(|path| path.is_relative()) {
            fault(format!("`{key}` is the relative path {}", path.display()), "write an absolute path");
        }
    }
    if let Some(Err(error)) = settings.server.as_deref().map(str::parse::<Address>) {
        fault(format!("`server`: {error}"), "write one such as \"head:6820\"");
    }
    if let Some(listen) =
        settings.listen.as_ref().filter(|listen| !matches!(listen.parse(), Ok(Address::Tcp(_))))
    {
        fault(format!("`listen` is {listen:?}, and not HOST:PORT"), "write one such as \"0.0.0.0:6820\"");
    }
    if let (Some(store), Some(recorded)) = (&settings.store, settings::controller_store())
        && !is_same(store, &recorded)
    {
        let found =
            format!("`store` is {}, but the controller records in {}", store.display(), recorded.display());
        fault(found, "remove `store`");
    }
    faults
}

/// Names that no job has, and so may be misspelt. `ledger` must show everyone's jobs.
pub fn unknown_names(settings: &Settings, inquiry: Inquiry) -> Vec<Finding> {
    let lacks_jobs = |filter| {
        let (query, mut found) =
            (Query { filter, newest_first: true, limit: Some(1), ..Query::default() }, false);
        let scanned = inquiry.scan(&query, &mut |_| {
            found = true;
            Ok(())
        });
        scanned.is_ok() && !found
    };
    if lacks_jobs(Filter::default()) {
        return Vec::new();
    }
    let tree = inquiry.tree().unwrap_or_default();
    let account = |section, name: &str| {
        let filter =
            Filter { under: Subtree::new(vec![AccountId::new(None, name)], &tree), ..Filter::default() };
        ((section, "account", name.to_owned()), filter)
    };
    let coordinated = settings.coordinators.keys().filter(|name| misplaced("", name).is_none());
    let mut named = BTreeMap::from_iter(coordinated.map(|name| account("[coordinators]", name)));
    let declared = settings::accounts().unwrap_or_default();
    named.extend(declared.iter().filter(|it| it.budget.is_some()).map(|it| account("A budget", &it.name)));
    let tariff = settings::tariff().unwrap_or_default();
    let (gpu_types, mut unused) =
        (tariff.depends_on("gpu_type").then(|| gpu_types(inquiry)).flatten(), Vec::new());
    let of_rates = tariff.rates.iter().map(|rate| ("A rate", &rate.conditions));
    for (what, conditions) in of_rates.chain(tariff.discounts.iter().map(|it| ("A discount", &it.conditions)))
    {
        for (key, name) in Conditions::named(conditions) {
            let (names, all) = (vec![name.clone()], Filter::default());
            let (kind, filter) = match key {
                "partition" => (key, Filter { partitions: names, ..all }),
                "qos" => (key, Filter { qos: names, ..all }),
                "cluster" => (key, Filter { clusters: names, ..all }),
                "account" => (key, Filter { accounts: names, ..all }),
                "under" => ("account", account(what, name).1),
                _ if gpu_types.as_ref().is_none_or(|known| known.contains(&name.to_ascii_lowercase())) => {
                    continue;
                }
                _ => {
                    unused.push((what, "GPU type", name.to_string()));
                    continue;
                }
            };
            named.insert((what, kind, name.to_string()), filter);
        }
    }
    let notify = settings::notify().unwrap_or_default();
    let exempt = [
        ("`exempt_accounts`", "account", &notify.exempt_accounts),
        ("`exempt_partitions`", "partition", &notify.exempt_partitions),
        ("`exempt_qos`", "QOS", &notify.exempt_qos),
    ];
    for (place, (key, kind, names)) in exempt.into_iter().enumerate() {
        // An account whose jobs are all in those below it may be listed for its budget.
        let has_budget =
            |name: &str| declared.iter().any(|it| it.budget.is_some() && it.name.as_str() == name);
        for name in names.iter().filter(|name| kind != "account" || !has_budget(name)) {
            let mut filter = Filter::default();
            [&mut filter.accounts, &mut filter.partitions, &mut filter.qos][place].push(name.trim().into());
            named.insert((key, kind, name.clone()), filter);
        }
    }
    let unknown = named.into_iter().filter(|(_, filter)| lacks_jobs(filter.clone()));
    let finding = |(section, kind, name): (&str, &str, String)| {
        let is_of_billing = section.starts_with("A ") && Settings::billing_path().exists();
        let path = if is_of_billing { Settings::billing_path() } else { Settings::path() };
        let cure = format!("unless the {kind} is new, correct its name in {}", path.display());
        SETTINGS.warning(format_args!("{section} has the {kind} {name:?}, which has no jobs"), cure)
    };
    unknown.map(|(named, _)| named).chain(unused).map(finding).collect()
}

/// Those that jobs have had, as rates name them.
fn gpu_types(inquiry: Inquiry) -> Option<Vec<String>> {
    let each = vec![Grouping { splits: vec![Split::GpuType], ..Grouping::default() }];
    let groups = inquiry.group(&Filter::default(), &Groupings { each, ..Groupings::default() }).ok()?.groups;
    Some(
        groups[0]
            .iter()
            .map(|group| group.labels[0].as_deref().unwrap_or("unknown").to_ascii_lowercase())
            .collect(),
    )
}
