BEGIN TRANSACTION;
CREATE TABLE node (seed TEXT NOT NULL, stream_id TEXT NOT NULL);
INSERT INTO "node" VALUES('a5c3f73f59ae4ad3cf05f7a55e06c221','017e41617d42e70d5d8c114a1357d646');
CREATE TABLE requests (
    time TEXT NOT NULL,
    run_id TEXT NOT NULL,
    action TEXT NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    model_sha256 TEXT NOT NULL
);
INSERT INTO "requests" VALUES('2026-12-25T13:53:03+00:00','first','sample',0,10,'');
COMMIT;
PRAGMA user_version = 1;
