//! Dated facts about the site, such as an account's parent, so that a question about March gets March's answer.

use anyhow::{Context, Result};
use minicbor::{Decode, Encode};
use sledger_record::{Text, Timestamp};

/// What a kind of fact says. As in records, a number is never used again and a new member is optional.
pub trait Body: Encode<()> + for<'a> Decode<'a, ()> {
    /// It is stored, so it never changes.
    const KIND: &'static str;

    fn encoded(&self) -> Vec<u8> {
        minicbor::to_vec(self).expect("writing to a vector cannot fail")
    }
}

/// What held of one subject in `from..until`. All but `until` and the body name it.
/// Two facts of one subject overlap only where two sources have told of it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Fact {
    #[n(0)]
    pub cluster: Text,
    #[n(1)]
    pub kind: Text,
    #[n(2)]
    pub subject: Text,
    #[n(3)]
    pub from: Timestamp,
    /// `None` while it lasts.
    #[n(4)]
    pub until: Option<Timestamp>,
    #[cbor(n(5), with = "minicbor::bytes")]
    pub body: Vec<u8>,
}

impl Fact {
    pub fn new<B: Body>(
        cluster: &str,
        subject: &str,
        (from, until): (Timestamp, Option<Timestamp>),
        body: &B,
    ) -> Self {
        let (cluster, subject) = (cluster.into(), subject.into());
        Self { cluster, kind: B::KIND.into(), subject, from, until, body: body.encoded() }
    }

    /// `None` if it is of another kind.
    pub fn read<B: Body>(&self) -> Result<Option<B>> {
        let body = (self.kind.as_str() == B::KIND).then(|| minicbor::decode(&self.body)).transpose();
        body.with_context(|| format!("what is stored of the {} {} cannot be read", self.kind, self.subject))
    }

    pub fn holds_at(&self, time: Timestamp) -> bool {
        self.from <= time && self.until.is_none_or(|until| time < until)
    }
}

/// Runs that ended in this time have been deleted.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Pruned {
    /// Whether they still count in totals. Those that an earlier version pruned do not.
    #[n(1)]
    pub keeps_totals: Option<bool>,
}

impl Body for Pruned {
    const KIND: &'static str = "pruned";
}

impl Pruned {
    /// Its subject keeps prunings apart.
    pub fn before(time: Timestamp, keeps_totals: bool) -> Fact {
        let subject = format!("{} at {}, {keeps_totals}", time.0, Timestamp::now_ms());
        Fact::new("", &subject, (Timestamp(0), Some(time)), &Self { keeps_totals: Some(keeps_totals) })
    }
}

/// How the subjects of one kind were found on one cluster at one moment.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Present {
    #[n(0)]
    pub cluster: Text,
    #[n(1)]
    pub kind: Text,
    #[n(2)]
    pub at: Timestamp,
    /// Each with its encoded body.
    #[n(3)]
    pub subjects: Vec<(Text, Vec<u8>)>,
    /// Whether a subject that is not among them has gone. Not so if Slurm may have hidden some.
    #[n(4)]
    pub is_whole: bool,
}

impl Present {
    pub fn whole<B: Body>(cluster: &str, at: Timestamp, all: impl IntoIterator<Item = (Text, B)>) -> Self {
        let subjects = all.into_iter().map(|(subject, body)| (subject, body.encoded())).collect();
        Self { cluster: cluster.into(), kind: B::KIND.into(), at, subjects, is_whole: true }
    }
}

/// The facts that held at some time in `since..until`, on every cluster.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct FactQuery {
    /// None stands for all.
    #[n(0)]
    pub kinds: Vec<Text>,
    #[n(1)]
    pub since: Option<Timestamp>,
    #[n(2)]
    pub until: Option<Timestamp>,
}

impl FactQuery {
    /// For all time.
    pub fn of(kinds: &[&str]) -> Self {
        Self { kinds: kinds.iter().map(|kind| Text::from(*kind)).collect(), ..Self::default() }
    }
}
