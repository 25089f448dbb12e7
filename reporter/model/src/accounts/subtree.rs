//! Some accounts and all below them: what `--under` selects, and what a coordinator sees.

use std::{collections::BTreeSet, sync::Arc};

use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;
use sledger_record::{Association, Text};

use super::{ALWAYS, AccountId, LATEST, NO_CLUSTER, ROOT, Span, Tree, lower_case};
use crate::run::Run;

/// Only its tops are sent. Until a server has laid it over its own tree, it holds nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Subtree {
    #[n(0)]
    tops: Vec<AccountId>,
    #[cbor(skip)]
    reach: Arc<Reach>,
}

/// For each account, when it was in the subtree.
type Stays = FxHashMap<Text, Vec<Span>>;

#[derive(Debug, Default, PartialEq, Eq)]
struct Reach {
    by_cluster: Vec<(Option<Text>, Stays)>,
    on_other_clusters: Stays,
    has_moves: bool,
    /// The tops that have every account of their cluster below them.
    roots: Vec<AccountId>,
}

impl Subtree {
    pub fn new(tops: Vec<AccountId>, tree: &Tree) -> Self {
        if tops.is_empty() {
            return Self::default();
        }
        let names = tree.ever_below(tops.iter().map(|top| &top.name));
        let stays_on = |cluster: Option<&str>| -> Stays {
            let tops = BTreeSet::from_iter(tops.iter().filter(|top| top.is_on(cluster)).map(|top| &top.name));
            let stay = |name: &&Text| {
                let places = tree.places(cluster, name, ALWAYS).into_iter();
                let inside = places.filter(|place| place.path.iter().any(|name| tops.contains(name)));
                let spans = joined(inside.map(|place| place.span).collect());
                (!spans.is_empty()).then(|| ((*name).clone(), spans))
            };
            names.iter().filter_map(stay).collect()
        };
        let named = tops.iter().filter_map(|top| top.cluster.as_ref()).chain(tree.clusters());
        let clusters = BTreeSet::from_iter(named.map(Some).chain([None]));
        let by_cluster = Vec::from_iter(
            clusters.into_iter().map(|cluster| (cluster.cloned(), stays_on(cluster.map(Text::as_str)))),
        );
        let on_other_clusters = stays_on(Some(NO_CLUSTER));
        let all = by_cluster.iter().map(|(_, stays)| stays).chain([&on_other_clusters]);
        let has_moves = all.flat_map(Stays::values).any(|spans| *spans != [ALWAYS]);
        let roots = tops.iter().filter(|top| top.name.as_str() == ROOT).cloned().collect();
        Self { reach: Arc::new(Reach { by_cluster, on_other_clusters, has_moves, roots }), tops }
    }

    /// The same tops in another tree.
    pub fn in_tree(&self, tree: &Tree) -> Self {
        Self::new(self.tops.clone(), tree)
    }

    pub fn tops(&self) -> &[AccountId] {
        &self.tops
    }

    /// All that were ever in it. `None` if it is empty, or has every account.
    pub fn accounts(&self) -> Option<BTreeSet<Text>> {
        let stays =
            self.reach.by_cluster.iter().map(|(_, stays)| stays).chain([&self.reach.on_other_clusters]);
        (!self.is_empty() && self.reach.roots.is_empty())
            .then(|| stays.flat_map(Stays::keys).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.tops.is_empty()
    }

    /// Whether some account has entered it or left it.
    pub fn has_moves(&self) -> bool {
        self.reach.has_moves
    }

    /// When some account entered it or left it.
    pub fn moves(&self) -> BTreeSet<i64> {
        let Reach { by_cluster, on_other_clusters, has_moves, .. } = &*self.reach;
        let stays =
            by_cluster.iter().map(|(_, stays)| stays).chain([on_other_clusters]).filter(|_| *has_moves);
        stays.flat_map(Stays::values).flatten().flat_map(|span| [span.start, span.end]).collect()
    }

    /// When the account was in it, in order.
    pub fn spans(&self, cluster: Option<&str>, account: Option<&str>) -> &[Span] {
        if account.is_some() && self.reach.roots.iter().any(|root| root.is_on(cluster)) {
            return const { &[ALWAYS] };
        }
        let cluster = cluster.map(lower_case);
        let own = self.reach.by_cluster.iter().find(|(known, _)| *known == cluster);
        let stays = own.map_or(&self.reach.on_other_clusters, |(_, stays)| stays);
        account.and_then(|account| stays.get(&lower_case(account))).map_or(&[], Vec::as_slice)
    }

    pub fn spans_of(&self, association: &Association) -> &[Span] {
        self.spans(association.cluster.as_deref(), association.account.as_deref())
    }

    pub fn has_now(&self, account: &AccountId) -> bool {
        meets(self.spans(account.cluster.as_deref(), Some(&account.name)), None)
    }
}

fn joined(mut spans: Vec<Span>) -> Vec<Span> {
    spans.dedup_by(|next, kept| {
        let touches = kept.end == next.start;
        kept.end = if touches { next.end } else { kept.end };
        touches
    });
    spans
}

/// Whether a run of this start and end was charged in any of the spans. One that has neither is yet to run.
pub fn meets(spans: &[Span], time: Option<(i64, i64)>) -> bool {
    let (start, end) = time.unwrap_or((LATEST, LATEST));
    spans
        .iter()
        .any(|span| *span == ALWAYS || span.contains(&start) || (start < span.start && span.start < end))
}

pub fn time_of(run: &Run) -> Option<(i64, i64)> {
    run.credited_span().map(|(start, end)| (start.0, end.0))
}

#[cfg(test)]
mod tests {
    use sledger_record::Timestamp;

    use super::*;
    use crate::{
        accounts::{Declared, Entry, from_slurm::Placement},
        fact::Fact,
    };

    /// On `a`, vision goes from cs to bio at 100 and back at 200. sledger.toml has it below art.
    #[test]
    fn an_account_is_in_it_for_the_time_that_it_was_below_a_top() {
        let placed = |name, parent: &str, from| {
            Fact::new("a", name, (Timestamp(from), None), &Placement { parent: Text::non_empty(parent) })
        };
        let facts = [
            placed("cs", "root", 50),
            placed("faces", "vision", 50),
            placed("vision", "cs", 50),
            placed("vision", "bio", 100),
            placed("vision", "cs", 200),
        ];
        let below = |name: &str, parent: &str| {
            let entry = Entry { first_parent: Some(parent.into()), ..Entry::default() };
            Declared { name: name.into(), entry, ..Declared::default() }
        };
        let tree = Tree::new(&[below("vision", "art"), below("root", "faces")], &facts).unwrap();
        let under = |cluster, name| Subtree::new(vec![AccountId::new(cluster, name)], &tree);
        let in_cs = [i64::MIN..100, 200..i64::MAX];
        assert_eq!(under(None, "CS").spans(Some("A"), Some("Faces")), in_cs);
        assert_eq!(under(None, "cs").spans(None, Some("faces")), in_cs);
        assert_eq!(under(None, "art").spans(Some("b"), Some("vision")), [ALWAYS]);
        assert_eq!(under(None, "vision").spans(Some("a"), Some("faces")), [ALWAYS]);
        for cluster in [Some("b"), None] {
            assert_eq!(under(Some("a"), "vision").spans(cluster, Some("vision")), []);
        }
        let times = [(90, 100), (100, 100), (100, 200), (150, 201)];
        assert_eq!(times.map(|time| meets(&in_cs, Some(time))), [true, false, false, true]);
    }
}
