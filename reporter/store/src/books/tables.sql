-- The books. All of it is evidence, and is only ever added to. Each blob ends in a checksum.

-- The only place that names a person. The other blobs hold these ids.
CREATE TABLE book_people (id INTEGER PRIMARY KEY, value BLOB NOT NULL) STRICT;

CREATE TABLE book_entries (id INTEGER PRIMARY KEY, value BLOB NOT NULL) STRICT;

CREATE TABLE book_closings (id INTEGER PRIMARY KEY, value BLOB NOT NULL) STRICT;

-- The id is the statement's number. The blob has its month and account too.
CREATE TABLE book_statements (
    id      INTEGER PRIMARY KEY,
    month   INTEGER NOT NULL,
    account TEXT NOT NULL,
    value   BLOB NOT NULL
) STRICT;

-- By the statement's number. A closing writes these first, so one that was killed may have left some for the next.
CREATE TABLE book_jobs (id INTEGER PRIMARY KEY, value BLOB NOT NULL) STRICT;
