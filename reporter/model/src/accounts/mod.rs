//! The site's accounts: their tree through time, their people and their budgets.

pub mod budget;
pub mod from_slurm;
pub mod hold;
mod subtree;
mod tree;

use std::ops::Range;

use minicbor::{Decode, Encode};
use sledger_record::Text;

pub use self::{
    subtree::{Subtree, meets, time_of},
    tree::{Declared, Entry, Listed, Place, Tree},
};

/// In seconds since the epoch.
pub type Span = Range<i64>;

pub const ALWAYS: Span = i64::MIN..i64::MAX;

/// Later than every move. What has no time yet, such as a pending job, is placed there.
pub const LATEST: i64 = i64::MAX - 1;

/// In Slurm every account is below this one, also one that was deleted before the tree was first read.
pub const ROOT: &str = "root";

/// Stands for any cluster that Slurm has not told of, since none has an empty name.
const NO_CLUSTER: &str = "";

/// In lower case, as Slurm keeps it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct AccountId {
    /// `None` for the accounts of this name on all clusters.
    #[n(0)]
    pub cluster: Option<Text>,
    #[n(1)]
    pub name: Text,
}

impl AccountId {
    pub fn new(cluster: Option<&str>, name: &str) -> Self {
        Self { cluster: cluster.map(lower_case), name: lower_case(name) }
    }

    pub fn is_on(&self, cluster: Option<&str>) -> bool {
        self.cluster.as_ref().is_none_or(|own| cluster.is_some_and(|other| own.eq_ignore_ascii_case(other)))
    }
}

pub fn lower_case(name: &str) -> Text {
    match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => name.to_ascii_lowercase().into(),
        false => name.into(),
    }
}
