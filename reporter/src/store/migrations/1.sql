-- Whose a job was and where it was charged: cluster, user, group, account, partition and QOS.
CREATE TABLE associations (
    id      INTEGER PRIMARY KEY,
    encoded BLOB NOT NULL UNIQUE
) STRICT;

-- One row a run, in the order that reports read them. `summary` is all that a scan needs;
-- the other columns repeat parts of it for the indexes.
CREATE TABLE runs (
    first_seen   INTEGER NOT NULL, -- the submit time, if known; 0 when no time is
    lead         INTEGER NOT NULL, -- 400 of 400_1
    member       INTEGER NOT NULL, -- 1 of 400_1, or -1
    id           INTEGER NOT NULL, -- the row in `evidence`
    association  INTEGER NOT NULL,
    summary      BLOB NOT NULL,
    active_until INTEGER NOT NULL,
    raw          INTEGER,          -- an array task's or a component's own job id
    is_loose     INTEGER NOT NULL, -- see `monthly_sums`
    PRIMARY KEY (first_seen, lead, member, id)
) STRICT, WITHOUT ROWID;

CREATE INDEX runs_by_job ON runs (lead, member);
CREATE INDEX runs_by_raw ON runs (raw) WHERE raw IS NOT NULL;
CREATE INDEX runs_by_association ON runs (association, active_until);

-- The hours of each association's runs. `month` is the start of the part of a month that is that month
-- in every time zone. A run that does not lie within one is loose, and is summed under the lowest integer.
CREATE TABLE monthly_sums (
    month       INTEGER NOT NULL,
    association INTEGER NOT NULL,
    sums        BLOB NOT NULL,
    PRIMARY KEY (month, association)
) STRICT, WITHOUT ROWID;

CREATE INDEX loose_runs ON runs (first_seen) WHERE is_loose;

-- What each source said of a run, steps included. The run is merged anew from this.
CREATE TABLE evidence (
    run         INTEGER PRIMARY KEY,
    job_records BLOB NOT NULL
) STRICT;

CREATE TABLE node_records (
    id     INTEGER PRIMARY KEY,
    run    INTEGER NOT NULL,
    record BLOB NOT NULL
) STRICT;

CREATE INDEX node_records_by_run ON node_records (run);

-- Small facts about the store itself, such as where the last import ended.
CREATE TABLE notes (
    name  TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT, WITHOUT ROWID;
