-- When it was last written. Tasks from before this migration count from now.
ALTER TABLE tasks ADD changed_at timestamptz NOT NULL DEFAULT now();
CREATE INDEX ON tasks (changed_at) WHERE NOT live;

-- For lists. A live task is written again and again, so only the ended ones are in these.
DROP INDEX tasks_tenant_id_id_idx;
CREATE INDEX ON tasks (kind, id) WHERE NOT live AND NOT dry_run;
CREATE INDEX ON tasks (kind, state, id) WHERE NOT live AND NOT dry_run;
CREATE INDEX ON tasks (tenant_id, kind, id) WHERE NOT live AND NOT dry_run;
CREATE INDEX ON tasks (tenant_id, kind, state, id) WHERE NOT live AND NOT dry_run;

-- What a statement's line says of a task that has been deleted.
CREATE TABLE statement_subjects (
    task_id uuid PRIMARY KEY,
    ended_at timestamptz NOT NULL,
    subject jsonb NOT NULL
);
CREATE INDEX ON statement_subjects (ended_at);
ALTER TABLE meter_spans DROP CONSTRAINT meter_spans_task_id_fkey;
ALTER TABLE meter_days DROP CONSTRAINT meter_days_task_id_fkey;

-- For a page of a statement's lines, which are in the order of their tasks.
CREATE FUNCTION month_of(at timestamptz) RETURNS timestamp LANGUAGE sql IMMUTABLE
RETURN date_trunc('month', at AT TIME ZONE 'UTC');
CREATE INDEX ON meter_days (tenant_id, date_trunc('month', day::timestamp), task_id);
CREATE INDEX ON meter_spans (tenant_id, month_of(began_at), task_id);
CREATE INDEX ON meter_spans (task_id);
CREATE INDEX ON meter_spans (tenant_id, ended_at) WHERE month_of(began_at) < month_of(ended_at);

-- An entry can go once it is 30 days old, and then its outcome. Nothing else may change.
CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_LEVEL = 'ROW' AND EXISTS (SELECT FROM audit_entries WHERE id = OLD.id AND at < now() - interval '30 days') THEN
        RETURN OLD;
    END IF;
    RAISE EXCEPTION 'the audit log is append-only';
END $$;
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON audit_entries EXECUTE FUNCTION refuse_change();
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON audit_outcomes EXECUTE FUNCTION refuse_change();
CREATE TRIGGER kept_for_30_days BEFORE DELETE ON audit_entries FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER kept_for_30_days BEFORE DELETE ON audit_outcomes FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE INDEX ON audit_entries (at);
