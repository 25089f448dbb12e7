//! What people were told, the mails that still have to say it, and who wants no digest.
//!
//! The tables are made when they are first written, and have a format of their own.

use anyhow::{Result, ensure};
use rusqlite::{Params, Row, params};
use sledger_model::{merge::forgotten::ForgottenPerson, notice::Notice};
use sledger_record::Timestamp;

use super::{
    Batch, Store,
    checksums::{self, LETTERS},
    rows,
};

const FORMAT: i64 = 1;
const FORMAT_NOTE: &str = "format of the notices";

const TABLES: &str = "
CREATE TABLE letters (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    recipient TEXT NOT NULL,
    status TEXT NOT NULL,
    message BLOB -- only while it waits
);
CREATE INDEX waiting_letters ON letters (id) WHERE message IS NOT NULL;
CREATE TABLE notices (
    letter INTEGER NOT NULL,
    user TEXT NOT NULL,
    rule TEXT NOT NULL,
    topic TEXT,
    job_ids TEXT NOT NULL, -- with spaces between
    finding TEXT NOT NULL,
    cure TEXT
);
CREATE INDEX notices_by_user ON notices (user, rule, letter);
CREATE TABLE no_digests (user TEXT PRIMARY KEY);";

/// A whole mail, as it goes to the mail server.
pub struct Letter {
    pub id: i64,
    pub time: Timestamp,
    pub to: String,
    pub message: Vec<u8>,
}

impl Store {
    fn has_notices(&self) -> Result<bool> {
        let format = self.note::<i64>(FORMAT_NOTE)?;
        ensure!(format <= Some(FORMAT), "a newer version has written the store's notices; upgrade sledger");
        checksums::exists(&self.connection, "letters")
    }

    fn batch_for_notices(&self) -> Result<Batch<'_>> {
        let batch = self.batch()?;
        if !self.has_notices()? {
            batch.transaction.execute_batch(TABLES)?;
            batch.set_note(FORMAT_NOTE, FORMAT)?;
        }
        Ok(batch)
    }

    /// A temporary store in which even those tables are there that are made when they are first needed.
    pub(super) fn with_all_tables() -> Result<Self> {
        let store = Self::temporary()?;
        store.batch_for_notices()?.commit()?;
        store.batch_for_books()?.commit()?;
        Ok(store)
    }

    fn select<T>(
        &self,
        sql: &str,
        params: impl Params,
        of: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        if !self.has_notices()? {
            return Ok(Vec::new());
        }
        Ok(self.connection.prepare_cached(sql)?.query_map(params, of)?.collect::<Result<_, _>>()?)
    }

    fn notices_where(&self, rest: &str, params: impl Params) -> Result<Vec<Notice>> {
        let sql = format!(
            "SELECT time, user, recipient, rule, topic, job_ids, finding, cure, status
             FROM notices JOIN letters ON id = letter WHERE {rest}"
        );
        self.select(&sql, params, |row| {
            Ok(Notice {
                time: Timestamp(row.get(0)?),
                user: row.get::<_, String>(1)?.into(),
                to: row.get(2)?,
                rule: row.get::<_, String>(3)?.into(),
                topic: row.get(4)?,
                job_ids: row.get::<_, String>(5)?.split_whitespace().map(String::from).collect(),
                finding: row.get(6)?,
                cure: row.get(7)?,
                status: row.get(8)?,
            })
        })
    }

    /// The oldest first.
    pub fn notices(&self, (since, until): (Timestamp, Timestamp)) -> Result<Vec<Notice>> {
        self.notices_where("time >= ?1 AND time < ?2 ORDER BY letter, notices.rowid", [since.0, until.0])
    }

    /// The newest first. Of older ones than these, every job has ended.
    pub fn recent_notices(&self, user: &str, rule: &str) -> Result<Vec<Notice>> {
        self.notices_where("user = ?1 AND rule = ?2 ORDER BY letter DESC LIMIT 200", [user, rule])
    }

    /// One mail's notices, and the mail if it is yet to be sent: both are kept, or neither.
    pub fn add_notices(&self, notices: &[Notice], message: Option<&[u8]>) -> Result<()> {
        let Some(Notice { time, to, status, .. }) = notices.first() else { return Ok(()) };
        let batch = self.batch_for_notices()?;
        let sql = &batch.transaction;
        sql.execute(
            "INSERT INTO letters VALUES (NULL, ?1, ?2, ?3, ?4)",
            params![time.0, to, status, message],
        )?;
        let letter = sql.last_insert_rowid();
        for Notice { user, rule, topic, job_ids, finding, cure, .. } in notices {
            sql.execute(
                "INSERT INTO notices VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                params![letter, user.as_str(), rule.as_str(), topic, job_ids.join(" "), finding, cure],
            )?;
        }
        batch.commit().map(drop)
    }

    /// The first that waits, after the one with this id. A damaged one might go to the wrong person, and stays.
    pub fn next_letter(&self, mut after: i64) -> Result<Option<Letter>> {
        let next = "SELECT id FROM letters WHERE message IS NOT NULL AND id > ?1 ORDER BY id LIMIT 1";
        while let Some(id) = self.select(next, [after], |row| row.get(0))?.pop() {
            if LETTERS.is_sound(&self.connection, &id)? {
                let letter = |row: &Row| {
                    Ok(Letter {
                        id: row.get(0)?,
                        time: Timestamp(row.get(1)?),
                        to: row.get(2)?,
                        message: row.get(3)?,
                    })
                };
                let sql = "SELECT id, time, recipient, message FROM letters WHERE id = ?1";
                return Ok(self.select(sql, [id], letter)?.pop());
            }
            after = id;
        }
        Ok(None)
    }

    /// When each of those that wait was written.
    pub fn waiting_letters(&self) -> Result<Vec<Timestamp>> {
        let sql = "SELECT time FROM letters WHERE message IS NOT NULL ORDER BY id";
        self.select(sql, [], |row| row.get(0).map(Timestamp))
    }

    pub fn close_letter(&self, id: i64, status: &str) -> Result<()> {
        let batch = self.batch_for_notices()?;
        batch
            .transaction
            .execute("UPDATE letters SET status = ?2, message = NULL WHERE id = ?1", (id, status))?;
        batch.commit().map(drop)
    }

    pub fn wants_digests(&self, user: &str) -> Result<bool> {
        Ok(self.select("SELECT 1 FROM no_digests WHERE user = ?1", [user], |_| Ok(()))?.is_empty())
    }

    pub fn set_wants_digests(&self, user: &str, wants: bool) -> Result<()> {
        let batch = self.batch_for_notices()?;
        let sql = match wants {
            true => "DELETE FROM no_digests WHERE user = ?1",
            false => "INSERT OR IGNORE INTO no_digests VALUES (?1)",
        };
        batch.transaction.execute(sql, [user])?;
        batch.commit().map(drop)
    }

    /// They name jobs, and so go with them.
    pub(super) fn prune_notices(&self, before: Timestamp) -> Result<()> {
        if !self.has_notices()? {
            return Ok(());
        }
        let batch = self.batch()?;
        batch.transaction.execute("DELETE FROM letters WHERE time < ?1", [before.0])?;
        batch.transaction.execute("DELETE FROM notices WHERE letter NOT IN (SELECT id FROM letters)", [])?;
        batch.commit().map(drop)
    }
}

impl Batch<'_> {
    /// Deletes what they were told, and their wish for no digests if `is_theirs_alone` says so of the name. Says how many.
    pub(super) fn forget_notices(
        &self,
        person: &ForgottenPerson,
        is_theirs_alone: &dyn Fn(&str) -> bool,
    ) -> Result<u64> {
        if !checksums::exists(&self.transaction, "letters")? {
            return Ok(0);
        }
        let sql = "SELECT user FROM notices UNION SELECT user FROM no_digests";
        let (mut select, mut deleted) = (self.transaction.prepare(sql)?, 0);
        let users = Vec::from_iter(select.query_map([], |row| row.get::<_, String>(0))?.flatten());
        for user in users.iter().filter(|user| person.had_name(user, None, Timestamp(i64::MIN))) {
            let sql = "SELECT DISTINCT id, time FROM letters JOIN notices ON id = letter WHERE user = ?1";
            let letters: Vec<(i64, i64)> = self
                .transaction
                .prepare(sql)?
                .query_map([user], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            let is_theirs = |time| time <= person.at && person.had_name(user, None, time);
            deleted +=
                self.delete_letters(letters.iter().filter(|it| is_theirs(Timestamp(it.1))).map(|it| it.0))?;
            if is_theirs_alone(user) {
                deleted += self.transaction.execute("DELETE FROM no_digests WHERE user = ?1", [user])? as u64;
            }
        }
        Ok(deleted)
    }

    /// Deletes the waiting mails of the kinds that list other users, so that they can be written again. Says how many.
    pub(super) fn drop_mails_about_others(&self) -> Result<u64> {
        if !checksums::exists(&self.transaction, "letters")? {
            return Ok(0);
        }
        let sql = "SELECT DISTINCT id FROM letters JOIN notices ON id = letter WHERE message IS NOT NULL AND rule IN (?1, ?2)";
        self.delete_letters(rows::numbers(&self.transaction, sql, [Notice::DIGEST, Notice::STATEMENT])?)
    }

    fn delete_letters(&self, ids: impl IntoIterator<Item = i64>) -> Result<u64> {
        let delete = |id| {
            self.transaction.execute("DELETE FROM notices WHERE letter = ?1", [id])?;
            Ok(self.transaction.execute("DELETE FROM letters WHERE id = ?1", [id])? as u64)
        };
        ids.into_iter().map(delete).sum()
    }
}
