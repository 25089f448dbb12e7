-- Format 3. The evidence is `associations`, `runs.association`, `runs.records`, `packs`, `node_records.record`, `facts`,
-- `set_aside` and the chunks of pruned runs. All else but the notes is derived from it, and `sledger rebuild` makes it anew.
-- Each blob ends in a checksum, but for associations that an earlier version stored. checksums.rs sees to the notes
-- and to what is set aside.

-- Whose a job was and where it was charged: cluster, user, group, account, partition and QOS.
CREATE TABLE IF NOT EXISTS associations (
    id      INTEGER PRIMARY KEY,
    encoded BLOB NOT NULL UNIQUE
) STRICT;

-- Small facts about the store itself, such as where the last import ended.
CREATE TABLE IF NOT EXISTS notes (
    name  TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS runs (
    id          INTEGER PRIMARY KEY,
    association INTEGER NOT NULL,
    lead        INTEGER NOT NULL, -- 400 of 400_1
    member      INTEGER NOT NULL, -- 1 of 400_1, or -1
    raw         INTEGER,          -- an array task's or a component's own job id
    reach       INTEGER NOT NULL, -- in hours since 1970: later records have nothing to do with this run
    summary     BLOB,             -- the merged run, unless its only record quickly gives it
    records     BLOB NOT NULL,    -- what Slurm and Darshan said of it, steps included; empty if it is in a pack
    digest      BLOB              -- its node records added up, if they are many
) STRICT;

CREATE INDEX IF NOT EXISTS runs_by_job ON runs (lead, member, reach);
CREATE INDEX IF NOT EXISTS runs_by_raw ON runs (raw, reach) WHERE raw IS NOT NULL;

CREATE TABLE IF NOT EXISTS node_records (
    id     INTEGER PRIMARY KEY,
    run    INTEGER NOT NULL,
    step   INTEGER NOT NULL,
    record BLOB NOT NULL,
    live   INTEGER -- 1 for a snapshot, which a later one or the final record overwrites; digests leave it out
) STRICT;

CREATE INDEX IF NOT EXISTS node_records_by_run ON node_records (run, step);
CREATE INDEX IF NOT EXISTS snapshots_by_run ON node_records (run) WHERE live;

-- The runs that are pending, running or suspended.
CREATE TABLE IF NOT EXISTS unfinished (
    run           INTEGER PRIMARY KEY,
    association   INTEGER NOT NULL,
    ticking_since INTEGER -- its submit time, if it is counted up to now and so must be read from its row
) STRICT;

-- When each step of a run with a digest ran. A step is shorter than 2^scale ms, which bounds a search by time.
CREATE TABLE IF NOT EXISTS step_spans (
    run      INTEGER NOT NULL,
    scale    INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    step     INTEGER NOT NULL,
    end_ms   INTEGER NOT NULL,
    PRIMARY KEY (run, scale, start_ms, step)
) STRICT, WITHOUT ROWID;

-- The records and summaries of the runs whose id divided by 16 is `id`, compressed together.
CREATE TABLE IF NOT EXISTS packs (
    id     INTEGER PRIMARY KEY,
    packed BLOB NOT NULL
) STRICT;

-- The runs whose id divided by 4096 is `chunk`, a column at a time. A chunk below 0 has what is left of pruned runs.
CREATE TABLE IF NOT EXISTS chunks (
    chunk   INTEGER PRIMARY KEY,
    outline BLOB NOT NULL -- its number of runs, its layout and its times
) STRICT;

CREATE TABLE IF NOT EXISTS layouts (
    id    INTEGER PRIMARY KEY, -- the checksum of the names
    names TEXT NOT NULL
) STRICT;

-- A chunk's slot 0 has its directory: for each column of the layout, its slot and the range of its values.
CREATE TABLE IF NOT EXISTS cells (
    id     INTEGER PRIMARY KEY, -- 1024 times the chunk, plus the slot
    packed BLOB NOT NULL
) STRICT;

-- The chunks that may have runs of an association: a bit for each of those whose number divided by 64 is `block`.
CREATE TABLE IF NOT EXISTS association_chunks (
    association INTEGER NOT NULL,
    block       INTEGER NOT NULL,
    bits        INTEGER NOT NULL,
    PRIMARY KEY (association, block)
) STRICT, WITHOUT ROWID;

-- What the chunks' runs add up to in a day or a month. A row goes when one of its runs changes.
CREATE TABLE IF NOT EXISTS sums (
    id      INTEGER PRIMARY KEY,
    since   INTEGER NOT NULL,
    until   INTEGER NOT NULL,
    gpus    INTEGER NOT NULL, -- a checksum of the facts by which the runs' GPUs were corrected
    books   INTEGER NOT NULL, -- a checksum of the settings that their books depend on
    is_kept INTEGER NOT NULL, -- 0 if reading the runs is as quick
    packed  BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS sums_by_time ON sums (until, since, gpus, books, is_kept);

-- A number that changes with a table, so that a process can keep in memory what it has read of that.
CREATE TABLE IF NOT EXISTS stamps (
    name  TEXT PRIMARY KEY,
    stamp INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The runs that were added, changed or deleted since their chunk was made.
CREATE TABLE IF NOT EXISTS tail (run INTEGER PRIMARY KEY) STRICT;

-- What held of an account, a node or the like, and when. The blob has all that the other columns have.
CREATE TABLE IF NOT EXISTS facts (
    id      INTEGER PRIMARY KEY,
    kind    TEXT NOT NULL,
    cluster TEXT NOT NULL,
    subject TEXT NOT NULL,
    since   INTEGER NOT NULL,
    until   INTEGER, -- NULL while it lasts
    fact    BLOB NOT NULL,
    UNIQUE (kind, cluster, subject, since)
) STRICT;

CREATE INDEX IF NOT EXISTS facts_by_end ON facts (kind, until, since);

-- Evidence that could not be read, as it was found.
CREATE TABLE IF NOT EXISTS set_aside (
    id    INTEGER PRIMARY KEY,
    found INTEGER NOT NULL,
    what  TEXT NOT NULL,
    bytes BLOB NOT NULL
) STRICT;
