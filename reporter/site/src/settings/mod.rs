//! The site's `sledger.toml`, and what we read of Slurm's own configuration.

mod accounts;
mod file;
mod lab;
mod mail;
mod notify;
mod plugstack;
mod slurm;
mod slurm_conf;
mod tariff;
pub mod unknown;

use std::{
    collections::BTreeMap,
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Once,
};

use anyhow::{Context, Result};
use serde::{Deserialize, de::IgnoredAny};
use sledger_model::{accounts::AccountId, query::Person};
use sledger_record::parameters;
use sledger_wire::{Address, Authority, Method, Munge, Remote, handshake::Server};

pub use self::{
    accounts::{accounts, tree},
    file::BadTariff,
    lab::LabSettings,
    mail::{MailSettings, mail},
    notify::{Audience, NotifySettings, notify},
    plugstack::{
        PlugstackLine, SPANK_FILE, plugstack_conf, plugstack_line, plugstack_lines, plugstack_lines_in,
    },
    slurm::{
        JOBCOMP_TYPE, RunningConf, controller_store, controllers, has_slurmdbd, is_configless, slurm_conf,
        slurm_setting, slurm_user, variable,
    },
    slurm_conf::{Mistake, SlurmConf},
    tariff::tariff,
};
use self::{slurm::uid_of, unknown::UnknownKey};
use crate::{diagnostics::warn, input};

const FILE_NAME: &str = "sledger.toml";

/// These may stand in billing.toml instead.
const BILLING_SECTIONS: [&str; 3] = ["billing", "accounts", "energy"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub store: Option<PathBuf>,
    pub server: Option<String>,
    pub server_user: Option<UserSetting>,
    pub munge_socket: Option<PathBuf>,
    pub listen: Option<String>,
    pub socket: Option<PathBuf>,
    /// Seconds between two looks at the queue; 0 for none.
    pub queue_interval: Option<u32>,
    pub auto_import: Option<bool>,
    pub admins: Vec<UserSetting>,
    /// Those who may ask the server on another's behalf.
    pub proxies: Vec<UserSetting>,
    pub submit_lines: Option<bool>,
    pub enforce_budgets: Option<bool>,
    /// For each account, those who see all its jobs.
    pub coordinators: BTreeMap<String, Vec<UserSetting>>,
    pub lab: LabSettings,
    /// [`tariff`] reads these three.
    pub billing: IgnoredAny,
    pub energy: IgnoredAny,
    pub timezone: IgnoredAny,
    /// [`accounts`] reads this.
    pub accounts: IgnoredAny,
    /// [`mail()`] and [`notify()`] read these.
    pub mail: IgnoredAny,
    pub notify: IgnoredAny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a user is a name or a uid")]
pub enum UserSetting {
    Uid(u32),
    Name(String),
}

impl UserSetting {
    pub fn is(&self, person: &Person) -> bool {
        match self {
            Self::Uid(uid) => *uid == person.uid,
            Self::Name(name) => person.name.as_deref() == Some(name),
        }
    }

    pub fn uid(&self) -> Option<u32> {
        match self {
            Self::Uid(uid) => Some(*uid),
            Self::Name(name) => uid_of(name),
        }
    }
}

impl Settings {
    /// The defaults if there is no file. Unknown keys are warned of once.
    pub fn load() -> Result<Self> {
        static WARNED: Once = Once::new();
        let (settings, unknown) = Self::read()?;
        WARNED.call_once(|| {
            let keys =
                Vec::from_iter(unknown.iter().map(|key| format!("`{}` (line {})", key.name, key.line)));
            if !keys.is_empty() {
                let (path, keys) = (Self::path(), keys.join(", "));
                warn(format_args!("ignoring unknown keys in {}: {keys}", path.display()));
            }
        });
        Ok(settings)
    }

    pub fn read() -> Result<(Self, Vec<UnknownKey>)> {
        static LAST: file::LastRead<(Settings, Vec<UnknownKey>)> = file::LastRead::new();
        let path = Self::path();
        let read = || match input::read_settings_text(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Default::default()),
            text => {
                let texts = [text?];
                LAST.unless_changed(&texts, || unknown::read(&texts[0]))
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Beside slurm.conf. A configless host has only a cache of that, and so looks in the usual folder.
    pub fn path() -> PathBuf {
        let beside = slurm_conf().with_file_name(FILE_NAME);
        if !beside.exists() && is_configless() {
            return Path::new(slurm::USUAL_CONF).with_file_name(FILE_NAME);
        }
        beside
    }

    pub fn billing_path() -> PathBuf {
        Self::path().with_file_name("billing.toml")
    }

    /// Those that a server reads only when it starts, each on a line that begins with its key.
    pub fn read_at_start(&self) -> String {
        let Self { store, listen, socket, munge_socket, queue_interval, .. } = self;
        format!(
            "store {store:?}\nlisten {listen:?}\nsocket {socket:?}\nmunge_socket {munge_socket:?}\nqueue_interval {queue_interval:?}"
        )
    }

    /// Either this file or `JobCompParams` can forbid it. The controller's plugin reads only the latter.
    pub fn keeps_submit_lines(&self) -> bool {
        self.submit_lines != Some(false)
            && parameters::keep_submit_lines(&slurm_setting("JobCompParams").unwrap_or_default())
    }

    /// Whether a personal store is kept current. The site or the user can forbid it.
    pub fn imports_unasked(&self) -> bool {
        let is_off =
            |value: &str| ["0", "false", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off));
        self.auto_import != Some(false) && !env::var("SLEDGER_AUTO_IMPORT").is_ok_and(|value| is_off(&value))
    }

    /// The accounts that `[coordinators]` lists them for.
    pub fn coordinated_by(&self, person: &Person) -> Vec<AccountId> {
        let own = self.coordinators.iter().filter(|(_, users)| users.iter().any(|user| user.is(person)));
        own.map(|(account, _)| AccountId::new(None, account)).collect()
    }

    /// The site's store, which may be on another host.
    pub fn site_store(&self) -> Option<PathBuf> {
        self.store.clone().or_else(controller_store)
    }

    /// A Unix socket that is there means that the server is on this host.
    pub fn site_server(&self) -> Result<Option<Address>> {
        let local = self.socket.clone().filter(|socket| self.server.is_none() || socket.exists());
        let named = self.server.as_deref().map(str::parse).transpose();
        let address = local.map(Address::Unix).or(named.with_context(|| Self::path().display().to_string())?);
        if address.is_some() {
            return Ok(address);
        }
        slurm::announced_server()
            .map(|server| server.parse())
            .transpose()
            .context("JobCompPort in slurm.conf")
    }

    /// Whatever Slurm uses. Beside `auth/slurm`, munge counts only if a setting of ours names its socket.
    pub fn authority(&self) -> Authority {
        let by_slurm =
            slurm_setting("AuthType").is_some_and(|plugin| plugin.trim_start_matches("auth/") == "slurm");
        let cluster = || slurm_setting("ClusterName").unwrap_or_default().to_ascii_lowercase();
        let by_munge = !by_slurm || self.named_munge_socket().is_some();
        let methods = [by_slurm.then(|| Method::Slurm(cluster())), by_munge.then_some(Method::Munge)];
        Authority { methods: methods.into_iter().flatten().collect(), munge: self.munge() }
    }

    fn named_munge_socket(&self) -> Option<PathBuf> {
        variable("SLEDGER_MUNGE_SOCKET").map(PathBuf::from).or_else(|| self.munge_socket.clone())
    }

    fn munge(&self) -> Munge {
        let of_slurm = || {
            let options = slurm_setting("AuthInfo")?;
            let socket =
                |option: &str| Some(Path::new(option.strip_prefix("socket=").unwrap_or(option)).into());
            options.split(',').filter_map(socket).find(|path: &PathBuf| path.is_absolute())
        };
        Munge { socket: self.named_munge_socket().or_else(of_slurm) }
    }

    /// What plugstack.conf says comes first.
    pub fn server_of(&self, remote: &Remote) -> Server {
        let mut server = self.server_at(remote.address.clone());
        server.trusted_uids.extend(remote.server_uid);
        server.munge.socket = remote.munge.socket.clone().or(server.munge.socket);
        server
    }

    pub fn server_at(&self, address: Address) -> Server {
        let trusted_uids = self.server_user.iter().filter_map(UserSetting::uid).chain(slurm_user()).collect();
        Server { address, munge: self.munge(), trusted_uids }
    }
}

/// As each of those would who read sledger.toml.
pub fn read_every_part(text: &str) {
    let _ = (unknown::read::<Settings>(text), unknown::read::<BTreeMap<String, MailSettings>>(text));
    let (now, zone) = (sledger_record::Timestamp::now(), jiff::tz::TimeZone::UTC);
    let _ = unknown::read::<notify::Top>(text).map(|(top, _)| top.notify.rules(now, &zone));
    let files = [text, ""].map(|text| file::File(text, Path::new(FILE_NAME)));
    let _ = file::Sections::new(files).map(|sections| sections.tariff());
}

pub fn personal_store() -> Result<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let data = named.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home folder for a personal store; name one with --store")?.join("sledger"))
}
