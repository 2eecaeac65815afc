CREATE TABLE {relay} (
    only_row   boolean     PRIMARY KEY DEFAULT true CHECK (only_row),
    outbox_id  uuid        NOT NULL DEFAULT gen_random_uuid(),
    gateway    text        NOT NULL,
    process    uuid        NOT NULL,
    expires_at timestamptz NOT NULL
);
COMMENT ON TABLE {relay} IS 'postern format 1';

CREATE TABLE {batches} (
    topic     text COLLATE "C" PRIMARY KEY,
    kafka_id  text        NOT NULL,
    term      uuid        NOT NULL,
    claimed   uuid        NOT NULL,
    published uuid        NOT NULL,
    row_ids   bigint[]    NOT NULL DEFAULT '{{}}',
    newest    timestamptz NOT NULL DEFAULT 'epoch',
    marked_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 20, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE {batches} ALTER row_ids SET STORAGE EXTERNAL;
