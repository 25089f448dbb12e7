//! What follows the handshake of a query: the client sends a [`Request`], and the server a stream of [`Item`]s.
//! From protocol 2 on, the server first sends the names of its abilities.

use std::{borrow::Cow, time::Duration};

use minicbor::{Decode, Encode};
use sledger_record::{Association, Text, Timestamp};

use super::{
    abilities,
    protocol_1::{Summable, Sums},
};
use crate::model::{
    accounts::{Tree, budget::Budgets},
    books::tariff::Tariff,
    fact::{Fact, FactQuery},
    grouping::{Group, Groupings},
    query::Query,
    run::{Run, RunDetail},
    totals::Gaps,
};

/// The most that the server makes for one answer.
pub const MOST_GROUPS: u64 = 200_000;

/// In bytes.
pub const MAX_REQUEST: usize = 256 << 10;
pub const MAX_ITEM: usize = 1 << 30;

/// How long a query may wait for its turn, and then how long its answer may take.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);
pub const LONGEST_ANSWER: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub query: Query,
    #[n(1)]
    pub details: bool,
    /// Lets the server send sums in place of runs.
    #[n(2)]
    pub summable: Option<Summable>,
    /// Asks for groups in place of runs. Of the query, only the filter counts then.
    #[n(3)]
    pub groupings: Option<Groupings>,
    /// The abilities without which the answer would be to another question.
    #[n(4)]
    #[cbor(default)]
    pub needs: Vec<Text>,
    /// Asks for these in place of runs. Nothing else of the request counts then.
    #[n(5)]
    pub facts: Option<FactQuery>,
    /// Asks for the tariff, and nothing else.
    #[n(6)]
    #[cbor(default)]
    pub tariff: bool,
    /// Asks for this, and nothing else.
    #[n(7)]
    pub accounts: Option<OfAccounts>,
    /// Says whether the caller wants digests, and asks for nothing.
    #[n(8)]
    pub wants_digests: Option<bool>,
    /// The name of the user whose view is wanted. Only a listed proxy may give one.
    #[n(9)]
    pub on_behalf_of: Option<Text>,
    /// Whether budgets may be a few minutes old. A server that ignores it gives the present ones.
    #[n(10)]
    pub recent_will_do: Option<bool>,
}

#[derive(Clone, Copy, Encode, Decode)]
#[cbor(index_only)]
pub enum OfAccounts {
    #[n(0)]
    Tree,
    #[n(1)]
    Budgets,
}

impl Request {
    pub fn new(query: Query, details: bool, groupings: Option<Groupings>) -> Self {
        let needs = abilities::needed_for(&query, groupings.as_ref());
        Self {
            query,
            details,
            summable: None,
            groupings,
            needs,
            facts: None,
            tariff: false,
            accounts: None,
            wants_digests: None,
            on_behalf_of: None,
            recent_will_do: None,
        }
    }

    pub fn on_behalf_of(mut self, user: Text) -> Self {
        self.needs.push(abilities::PROXIES.into());
        Self { on_behalf_of: Some(user), ..self }
    }

    pub fn for_tariff() -> Self {
        Self {
            tariff: true,
            needs: vec![abilities::BOOKS.into()],
            ..Self::new(Query::default(), false, None)
        }
    }

    pub fn for_accounts(what: OfAccounts) -> Self {
        let needs = vec![abilities::ACCOUNTS.into()];
        Self { accounts: Some(what), needs, ..Self::new(Query::default(), false, None) }
    }

    pub fn for_digests(wants: bool) -> Self {
        let needs = vec![abilities::DIGESTS.into()];
        Self { wants_digests: Some(wants), needs, ..Self::new(Query::default(), false, None) }
    }

    pub fn for_facts(query: FactQuery) -> Self {
        let needs = vec![abilities::FACTS.into()];
        Self { facts: Some(query), needs, ..Self::new(Query::default(), false, None) }
    }
}

/// A run comes with the number of its association: they are counted from 0 as they are sent.
#[derive(Encode, Decode)]
#[cbor(flat)]
#[allow(clippy::large_enum_variant, reason = "most items are the large kinds")]
pub enum Item<'a> {
    #[n(0)]
    Association(#[n(0)] Cow<'a, Association>),
    #[n(1)]
    Run(#[n(0)] u32, #[n(1)] Cow<'a, Run>),
    #[n(2)]
    Detail(#[n(0)] u32, #[n(1)] RunDetail),
    #[n(3)]
    Warning(#[n(0)] String),
    /// An answer that does not end with this is not whole.
    #[n(4)]
    End {
        #[n(0)]
        shows_everyone: bool,
        #[n(1)]
        queue_seen: Option<Timestamp>,
    },
    #[n(5)]
    Refused(#[n(0)] String),
    #[n(6)]
    Sums(#[n(0)] u32, #[n(1)] Option<Timestamp>, #[n(2)] Sums),
    /// With the number of its grouping.
    #[n(7)]
    Group(#[n(0)] u32, #[n(1)] Group),
    /// The runs that were grouped.
    #[n(8)]
    Counted(#[n(0)] u64, #[n(1)] Gaps),
    /// It ends the answer.
    #[n(9)]
    TooManyGroups,
    #[n(10)]
    Fact(#[n(0)] Fact),
    #[n(11)]
    Tariff(#[n(0)] Tariff),
    #[n(12)]
    Tree(#[n(0)] Tree),
    #[n(13)]
    Budgets(#[n(0)] Budgets),
    /// It ends the answer to a proxy.
    #[n(14)]
    NotRepresented(#[n(0)] String),
}
