//! The words after the plugin's name in plugstack.conf, which say where a node's records go.

use std::{path::PathBuf, time::Duration};

use sledger_record::tres::parse_size;

use crate::{Address, Munge, handshake::Server};

const DEFAULT_SPOOL: &str = "/var/spool/sledger";
const DEFAULT_SPOOL_MAX: u64 = 64 << 20;
const DEFAULT_LIVE: u16 = 60;

pub struct Arguments {
    pub destination: Option<Destination>,
    /// The time between a step's snapshots; `None` if it sends none.
    pub live: Option<Duration>,
    /// Whether the names of a step's programs are recorded.
    pub programs: bool,
    /// A wrong word does not stop the recording, as long as the rest will do.
    pub mistakes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// A store on the same host.
    Store(PathBuf),
    Server(Remote),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: Address,
    pub spool: PathBuf,
    /// In bytes.
    pub spool_max: u64,
    pub munge: Munge,
    /// Whom the server runs as, if not root or SlurmUser.
    pub server_uid: Option<u32>,
}

impl Remote {
    pub fn server(&self, slurm_user: Option<u32>) -> Server {
        let trusted_uids = self.server_uid.into_iter().chain(slurm_user).collect();
        Server { address: self.address.clone(), munge: self.munge.clone(), trusted_uids }
    }
}

impl Destination {
    pub const ARGUMENTS: &str =
        "store=, server=, spool=, spool_max=, munge_socket=, server_uid=, live= and programs=";

    /// Gives the mistakes too.
    pub fn parse(words: &[String]) -> (Option<Self>, Vec<String>) {
        let Arguments { destination, mistakes, .. } = Arguments::parse(words);
        (destination, mistakes)
    }
}

impl Arguments {
    pub fn parse(words: &[String]) -> Self {
        let (mut given, mut mistakes) = (Given::default(), Vec::new());
        for word in words {
            mistakes.extend(given.take(word).err());
        }
        let destination = match (given.address, given.store) {
            (Some(address), store) => {
                mistakes.extend(store.map(|_| "store= is ignored, since server= is given too".to_owned()));
                Some(Destination::Server(Remote {
                    address,
                    spool: given.spool.unwrap_or_else(|| DEFAULT_SPOOL.into()),
                    spool_max: given.spool_max.unwrap_or(DEFAULT_SPOOL_MAX),
                    munge: Munge { socket: given.munge_socket },
                    server_uid: given.server_uid,
                }))
            }
            (None, Some(store)) => Some(Destination::Store(store)),
            (None, None) => {
                mistakes.push(
                    "store= needs an absolute path, or server= an address, as in: \
                     optional spank_sledger.so store=/var/lib/sledger"
                        .to_owned(),
                );
                None
            }
        };
        let live = Duration::from_secs(given.live.unwrap_or(DEFAULT_LIVE).into());
        Self {
            destination,
            live: Some(live).filter(|live| !live.is_zero()),
            programs: given.programs.unwrap_or(true),
            mistakes: mistakes.iter().map(|mistake| format!("plugstack.conf: {mistake}")).collect(),
        }
    }
}

#[derive(Default)]
struct Given {
    store: Option<PathBuf>,
    address: Option<Address>,
    spool: Option<PathBuf>,
    spool_max: Option<u64>,
    munge_socket: Option<PathBuf>,
    server_uid: Option<u32>,
    live: Option<u16>,
    programs: Option<bool>,
}

impl Given {
    fn take(&mut self, word: &str) -> Result<(), String> {
        let (key, value) = word.split_once('=').unwrap_or_default();
        let needs = |what| format!("{word:?} needs {what}");
        let path = || value.starts_with('/').then(|| value.into()).ok_or_else(|| needs("an absolute path"));
        match key.to_ascii_lowercase().as_str() {
            "store" => self.store = Some(path()?),
            "spool" => self.spool = Some(path()?),
            "munge_socket" => self.munge_socket = Some(path()?),
            "server" => self.address = Some(value.parse().map_err(|_| needs("HOST:PORT"))?),
            "server_uid" => self.server_uid = Some(value.parse().map_err(|_| needs("a number"))?),
            "live" => self.live = Some(value.parse().map_err(|_| needs("whole seconds, up to 65535"))?),
            "programs" => {
                // A site that mistypes its "no" has still said that it wants no names.
                let is_on = *self.programs.insert(value.eq_ignore_ascii_case("yes"));
                if !is_on && !value.eq_ignore_ascii_case("no") {
                    return Err(needs("yes or no"));
                }
            }
            "spool_max" => {
                self.spool_max =
                    Some(parse_size(value, 1 << 20).ok_or_else(|| needs("a size, such as 64M"))?);
            }
            _ => return Err(format!("unknown argument {word:?}")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> (Option<Destination>, Vec<String>) {
        Destination::parse(&line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn a_stray_word_is_named_but_does_not_stop_the_recording() {
        let (destination, mistakes) = parse("store=/var/lib/sledger fast");
        assert_eq!(destination, Some(Destination::Store("/var/lib/sledger".into())));
        assert_eq!(mistakes, ["plugstack.conf: unknown argument \"fast\""]);
    }

    #[test]
    fn a_destination_is_an_absolute_path_or_an_address() {
        for line in ["", "store=", "store=sledger", "stor=/var/lib/sledger", "server=head"] {
            let (destination, mistakes) = parse(line);
            assert_eq!(destination, None, "{line}");
            assert!(mistakes.last().unwrap().contains("store= needs an absolute path"), "{line}");
        }
    }

    #[test]
    fn snapshots_come_each_minute_unless_a_valid_word_says_otherwise() {
        for (word, seconds, mistakes) in
            [("spool=/s", Some(60), 0), ("live=5", Some(5), 0), ("LIVE=0", None, 0), ("live=-1", Some(60), 1)]
        {
            let read = Arguments::parse(&["store=/s".into(), word.into()]);
            assert_eq!((read.live.map(|live| live.as_secs()), read.mistakes.len()), (seconds, mistakes));
        }
    }

    #[test]
    fn programs_are_named_unless_a_word_says_anything_but_yes() {
        for (word, is_on, mistakes) in [
            ("live=5", true, 0),
            ("programs=YES", true, 0),
            ("programs=no", false, 0),
            ("programs=off", false, 1),
        ] {
            let read = Arguments::parse(&["store=/s".into(), word.into()]);
            assert_eq!((read.programs, read.mistakes.len()), (is_on, mistakes), "{word}");
        }
    }

    #[test]
    fn a_servers_options_are_read_in_any_case() {
        let remote = Remote {
            address: Address::Tcp("head:6820".into()),
            spool: "/s".into(),
            spool_max: 2 << 30,
            munge: Munge { socket: Some("/m".into()) },
            server_uid: Some(7),
        };
        let line = "Server=head:6820 spool=/s SPOOL_MAX=2G munge_socket=/m server_uid=7";
        assert_eq!(parse(line), (Some(Destination::Server(remote)), vec![]));
    }
}
