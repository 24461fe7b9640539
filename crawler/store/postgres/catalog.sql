-- What the jobs of one database share. Its layout has a version of its own, apart from theirs.
CREATE SCHEMA crawler_store;
SET LOCAL search_path = crawler_store;

CREATE TABLE layout (version integer NOT NULL);
INSERT INTO layout VALUES (1);
CREATE TABLE job_lock ();
CREATE TABLE long_names (stand_in text COLLATE "C" PRIMARY KEY, name text NOT NULL);

CREATE TABLE jobs (
    name text PRIMARY KEY, schema text NOT NULL, format integer NOT NULL, last_run float8 NOT NULL
);

-- The host table.
CREATE TABLE notes (
    host text COLLATE "C", writer text COLLATE "C", written_at float8, keep_until float8, text text,
    PRIMARY KEY (host, writer)
) WITH (fillfactor = 50);

-- A crash empties an unlogged table, and a replica never has its rows. So this row is gone whenever
-- commits may have been lost, which a pooler could hide from us.
CREATE UNLOGGED TABLE life (
    is_only boolean PRIMARY KEY DEFAULT true, id text DEFAULT gen_random_uuid()
);

CREATE FUNCTION clock() RETURNS float8 LANGUAGE sql STABLE
    AS $$ SELECT date_part('epoch', statement_timestamp()) $$;

-- Begins every transaction, because under a pooler no setting outlasts one.
CREATE FUNCTION enter(schema text, durable boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'it is a replica';
    END IF;
    PERFORM set_config('search_path', schema, true),
        set_config('synchronous_commit', CASE WHEN NOT durable THEN 'off'
            ELSE replace(current_setting('synchronous_commit'), 'off', 'on') END, true),
        -- A process that freezes, or is cut off, soon loses its locks.
        set_config('idle_in_transaction_session_timeout', '3s', true),
        set_config('tcp_user_timeout', '5s', true),
        set_config('lock_timeout', '20s', true),
        -- A queue changes faster than its statistics, and every statement has an index made for it.
        set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true),
        set_config('enable_mergejoin', 'off', true),
        set_config('enable_sort', 'off', true),
        set_config('jit', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true);
END $$;
