-- A job's schema. The tables are those of store/sqlite/schema.py, which explains their columns.

-- Holds nothing. To lock it is to lock the job.
CREATE TABLE job_lock ();
-- Names that are too long for an index, by the digests that stand in for them.
CREATE TABLE long_names (stand_in text COLLATE "C" PRIMARY KEY, name text NOT NULL);

-- Each request leaves two dead rows. A claim steps over those of its domain, and a vacuum reads both
-- indexes whole, so it is run after a share of the queue, and far sooner than by default.
CREATE TABLE queue (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, priority bigint NOT NULL,
    due float8 NOT NULL, crashes integer NOT NULL DEFAULT 0, marked integer NOT NULL DEFAULT 0,
    domain text COLLATE "C" NOT NULL, data text NOT NULL
) WITH (
    autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = false
);
CREATE INDEX queue_order ON queue (due, domain, priority DESC, id);

CREATE TABLE domains (
    name text COLLATE "C" PRIMARY KEY, held integer NOT NULL DEFAULT 0, wake float8, top float8,
    queued bigint NOT NULL DEFAULT 0, total bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX domains_wake ON domains (held, wake);

CREATE TABLE seen (key text COLLATE "C" PRIMARY KEY);
CREATE TABLE items (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data text NOT NULL);
CREATE TABLE letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, reason text NOT NULL, data text NOT NULL
);
CREATE TABLE shelves (
    shelf text COLLATE "C", key text COLLATE "C", value text NOT NULL, PRIMARY KEY (shelf, key)
) WITH (fillfactor = 70);
CREATE TABLE counts (
    kind text COLLATE "C", name text COLLATE "C", n bigint NOT NULL, PRIMARY KEY (kind, name)
) WITH (fillfactor = 50);
CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data text NOT NULL);
CREATE TABLE logs (
    id bigint GENERATED ALWAYS AS IDENTITY, log text COLLATE "C", data text NOT NULL,
    PRIMARY KEY (log, id)
);

-- Takes the job's lock and renews a lease, or undoes the transaction.
CREATE FUNCTION fence(process text, entry text, joined_in text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM crawler_store.life WHERE is_only AND id = joined_in) THEN
        RAISE 'RECOVERED';
    END IF;
    LOCK job_lock IN EXCLUSIVE MODE;
    UPDATE shelves SET value = entry WHERE shelf = 'processes' AND key = process;
    IF NOT FOUND THEN
        RAISE 'FENCED';
    END IF;
END $$;
