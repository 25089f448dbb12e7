//! The table of dated facts about the site.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, Params};
use sledger_model::{
    accounts::from_slurm::Placement,
    fact::{Body, Fact, FactQuery, Present},
};
use sledger_record::{Text, Timestamp};

use super::{
    Batch, Store,
    blob::{self, Damaged},
    notes,
};

/// The blob holds the row's whole key, so its checksum needs no place.
const PLACE: i64 = 0;

/// The server looks at the accounts many times in this.
const UNSEEN_AFTER_S: i64 = 3600;

const HAS_KEY: &str = "(kind, cluster, subject, since) = (?1, ?2, ?3, ?4)";

fn key_of(fact: &Fact) -> (&str, &str, &str, i64) {
    (&fact.kind, &fact.cluster, &fact.subject, fact.from.0)
}

struct StoredFact {
    id: i64,
    fact: Result<Fact, Damaged>,
}

fn rows(connection: &Connection, condition: &str, params: impl Params) -> Result<Vec<StoredFact>> {
    let sql = format!("SELECT id, fact FROM facts WHERE {condition} ORDER BY kind, cluster, subject, since");
    let mut select = connection.prepare_cached(&sql)?;
    let rows = select.query_map(params, |row| {
        Ok(StoredFact {
            id: row.get(0)?,
            fact: blob::unsealed(blob::bytes(row, 1), PLACE).and_then(blob::decode),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Without one of its facts a history would be another, so damage is an error.
pub fn read(connection: &Connection, query: &FactQuery) -> Result<Vec<Fact>> {
    let kinds = serde_json::to_string(&Vec::from_iter(query.kinds.iter().map(Text::as_str)))?;
    // With an OR between the two, SQLite would go through every node's outages for each account's parent.
    let of_kinds =
        if query.kinds.is_empty() { "?1 = '[]'" } else { "kind IN (SELECT value FROM json_each(?1))" };
    let ids = format!("SELECT id FROM facts WHERE {of_kinds} AND since < ?3");
    // By their ids, the rows are read in the order in which they lie on disk.
    let found = rows(
        connection,
        &format!("id IN ({ids} AND until IS NULL UNION ALL {ids} AND until > ?2)"),
        (kinds, query.since.map_or(i64::MIN, |time| time.0), query.until.map_or(i64::MAX, |time| time.0)),
    )?;
    Ok(found.into_iter().map(|row| row.fact).collect::<Result<_, _>>()?)
}

/// All of one kind that are not damaged.
pub fn readable(connection: &Connection, kind: &str) -> Result<Vec<Fact>> {
    Ok(rows(connection, "kind = ?1", [kind])?.into_iter().flat_map(|row| row.fact).collect())
}

/// Those whose blob is damaged, or says something else than the other columns.
fn faulty(connection: &Connection) -> Result<Vec<StoredFact>> {
    let sql = "SELECT 1 FROM facts WHERE id = ?1 AND (kind, cluster, subject, since) = (?2, ?3, ?4, ?5) AND until IS ?6";
    let (mut select, mut faulty) = (connection.prepare(sql)?, Vec::new());
    for row in rows(connection, "true", [])? {
        let mut agrees = |Fact { kind, cluster, subject, from, until, .. }: &Fact| {
            select.exists((
                row.id,
                kind.as_str(),
                cluster.as_str(),
                subject.as_str(),
                from.0,
                until.map(|it| it.0),
            ))
        };
        if !row.fact.as_ref().map_or(Ok(false), &mut agrees)? {
            faulty.push(row);
        }
    }
    Ok(faulty)
}

pub fn count_faults(connection: &Connection) -> Result<u64> {
    Ok(faulty(connection)?.len() as u64)
}

fn note_of_last_look(kind: &str, cluster: &str) -> String {
    format!("saw every {kind} of {cluster}")
}

impl Store {
    /// It is a note, and so does not go with the facts to another store.
    pub(super) fn last_seen_whole(&self, kind: &str, cluster: &str) -> Result<Option<Timestamp>> {
        Ok(self.note(&note_of_last_look(kind, cluster))?.map(Timestamp))
    }

    /// For whoever adds to them. Reports ask a `Ledger`.
    pub fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        read(&self.connection, query)
    }
}

impl Batch<'_> {
    /// It replaces the fact of the same subject and beginning, but never reopens one that has ended.
    pub fn add_fact(&self, fact: &Fact) -> Result<()> {
        if self.take_if_of_the_forgotten(fact)? {
            return Ok(());
        }
        let known = rows(&self.transaction, HAS_KEY, key_of(fact))?;
        let stands = |known: &Fact| known == fact || (known.until.is_some() && fact.until.is_none());
        if known.iter().any(|row| row.fact.as_ref().is_ok_and(stands)) {
            return Ok(());
        }
        self.write_fact(fact)
    }

    /// Ends the facts that no longer hold and begins those that are new. The others are not touched.
    pub fn set_present(&self, Present { cluster, kind, at, subjects, is_whole }: &Present) -> Result<()> {
        // Slurm does not say when an account moved, so the time in which nobody looked is left open.
        let last_look = notes::read(&self.transaction, &note_of_last_look(kind, cluster))?.map(Timestamp);
        let unseen_since =
            last_look.filter(|last| kind.as_str() == Placement::KIND && at.0 - last.0 > UNSEEN_AFTER_S);
        if *is_whole {
            self.set_note(&note_of_last_look(kind, cluster), at.0)?;
        }
        let mut subjects = subjects.clone();
        self.leave_out_the_forgotten(kind, subjects.iter_mut().map(|(_, body)| (&**cluster, *at, body)))?;
        let found = BTreeMap::from_iter(subjects.iter().map(|(subject, body)| (subject, body)));
        let mut new = found.clone();
        let lasting = "kind = ?1 AND cluster = ?2 AND (until IS NULL OR until > ?3)";
        for row in rows(&self.transaction, lasting, (kind.as_str(), cluster.as_str(), at.0))? {
            let Ok(fact) = row.fact else { continue };
            let body = found.get(&fact.subject);
            // Somebody who looked later, or who knew the end, has been here first.
            if fact.from > *at || fact.until.is_some() || body == Some(&&fact.body) {
                new.remove(&fact.subject);
            } else if body.is_some() || *is_whole {
                self.transaction.execute("DELETE FROM facts WHERE id = ?1", [row.id])?;
                if fact.from < *at {
                    let has_moved = |_: &Timestamp| body.is_some();
                    let until = unseen_since
                        .filter(has_moved)
                        .map_or(*at, |last| last.max(Timestamp(fact.from.0 + 1)));
                    self.write_fact(&Fact { until: Some(until), ..fact })?;
                }
            }
        }
        new.into_iter().try_for_each(|(subject, body)| {
            let (cluster, kind, subject) = (cluster.clone(), kind.clone(), subject.clone());
            self.write_fact(&Fact { cluster, kind, subject, from: *at, until: None, body: body.clone() })
        })
    }

    pub(super) fn delete_fact(&self, fact: &Fact) -> Result<()> {
        Ok(self.transaction.execute(&format!("DELETE FROM facts WHERE {HAS_KEY}"), key_of(fact)).map(drop)?)
    }

    pub(super) fn write_fact(&self, fact: &Fact) -> Result<()> {
        let sql =
            "REPLACE INTO facts (kind, cluster, subject, since, until, fact) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        self.transaction.prepare_cached(sql)?.execute((
            fact.kind.as_str(),
            fact.cluster.as_str(),
            fact.subject.as_str(),
            fact.from.0,
            fact.until.map(|until| until.0),
            blob::sealed(blob::encode(fact), PLACE),
        ))?;
        Ok(())
    }

    /// Sets aside those that cannot be read, and writes the other columns of the rest anew.
    pub(super) fn mend_facts(&self) -> Result<()> {
        let sql = "DELETE FROM facts WHERE id = ?1 RETURNING fact";
        faulty(&self.transaction)?.into_iter().try_for_each(|StoredFact { id, fact }| {
            let bytes = self.transaction.query_row(sql, [id], |row| Ok(blob::bytes(row, 0).to_vec()))?;
            fact.map_or_else(
                |_| self.set_aside("a fact about the site", &bytes),
                |fact| self.write_fact(&fact),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use sledger_model::accounts::{Declared, Entry, Tree};

    use super::*;

    #[derive(minicbor::Encode, minicbor::Decode)]
    struct Number(#[n(0)] u8);

    impl Body for Number {
        const KIND: &'static str = "number";
    }

    fn look(store: &Store, at: i64, is_whole: bool, found: &[(&str, u8)]) {
        let all = found.iter().map(|(subject, body)| (Text::from(*subject), Number(*body)));
        let batch = store.batch().unwrap();
        batch.set_present(&Present { is_whole, ..Present::whole("c", Timestamp(at), all) }).unwrap();
        batch.commit().unwrap();
    }

    fn told(store: &Store, query: &FactQuery) -> String {
        let tell = |fact: &Fact| {
            let until = fact.until.map_or(String::new(), |until| until.0.to_string());
            format!("{}={} {}..{until}", fact.subject, fact.read::<Number>().unwrap().unwrap().0, fact.from.0)
        };
        Vec::from_iter(read(&store.connection, query).unwrap().iter().map(tell)).join(", ")
    }

    #[test]
    fn the_present_changes_only_what_differs() {
        let store = Store::temporary().unwrap();
        look(&store, 10, true, &[("a", 1), ("b", 1), ("c", 1)]);
        look(&store, 20, false, &[("b", 9)]);
        look(&store, 20, false, &[("b", 2)]);
        look(&store, 30, true, &[("a", 1), ("b", 2)]);
        look(&store, 15, true, &[("a", 1), ("b", 1), ("c", 1)]);
        assert_eq!(told(&store, &FactQuery::default()), "a=1 10.., b=1 10..20, b=2 20.., c=1 10..30");
        let window = |since, until| FactQuery { since, until, ..FactQuery::of(&["number"]) };
        assert_eq!(told(&store, &window(Some(Timestamp(30)), None)), "a=1 10.., b=2 20..");
        assert_eq!(told(&store, &window(None, Some(Timestamp(20)))), "a=1 10.., b=1 10..20, c=1 10..30");
        assert_eq!(told(&store, &FactQuery::of(&["other"])), "");
    }

    #[test]
    fn a_move_that_nobody_saw_is_undated_until_the_settings_date_it() {
        let store = Store::temporary().unwrap();
        for (at, parent) in [(100, "cs"), (400, "bio"), (700, "bio"), (90_000, "art")] {
            let (batch, placed) = (store.batch().unwrap(), Placement { parent: Some(parent.into()) });
            batch.set_present(&Present::whole("c", Timestamp(at), [("vision".into(), placed)])).unwrap();
            batch.commit().unwrap();
        }
        let facts = store.facts(&FactQuery::default()).unwrap();
        let told = |declared: &[Declared]| {
            let tree = Tree::new(declared, &facts).unwrap();
            let entry = tree.find(Some("c"), "vision").unwrap().1;
            (Vec::from_iter(entry.moves.iter().map(|(at, _)| at.0)), entry.undated.clone())
        };
        assert_eq!(told(&[]), (vec![400, 90_000], vec![(Timestamp(90_000), Timestamp(700))]));
        let entry = Entry { moves: vec![(Timestamp(5000), Some("art".into()))], ..Entry::default() };
        assert_eq!(
            told(&[Declared { name: "vision".into(), entry, ..Declared::default() }]),
            (vec![400, 5000], vec![])
        );
    }

    #[test]
    fn an_end_is_kept_in_any_order() {
        for ends in [[None, Some(9), None], [Some(9), None, Some(9)]] {
            let store = Store::temporary().unwrap();
            let batch = store.batch().unwrap();
            for end in ends {
                batch.add_fact(&Fact::new("c", "a", (Timestamp(5), end.map(Timestamp)), &Number(1))).unwrap();
            }
            batch.commit().unwrap();
            assert_eq!(told(&store, &FactQuery::default()), "a=1 5..9");
        }
    }

    #[test]
    fn a_damaged_fact_is_an_error_until_a_rebuild_sets_it_aside() {
        let store = Store::temporary().unwrap();
        look(&store, 10, true, &[("a", 1), ("b", 1)]);
        store.connection.execute("UPDATE facts SET fact = substr(fact, 2) WHERE subject = 'a'", []).unwrap();
        assert!(read(&store.connection, &FactQuery::default()).unwrap_err().is::<Damaged>());
        assert_eq!(store.verify().unwrap().faults, 1);
        store.rebuild().unwrap();
        assert_eq!(told(&store, &FactQuery::default()), "b=1 10..");
        assert_eq!(store.set_aside().unwrap().len(), 1);
    }
}
