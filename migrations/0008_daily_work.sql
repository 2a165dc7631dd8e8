-- What lists select a task by: `endpoint:ID`, `link:NAME`, `schedule:ID`, `label:NAME`, `label:NAME=VALUE` and `risk`.
ALTER TABLE tasks ADD tags text[] NOT NULL DEFAULT '{}';

-- A record that is not JSON must not stop the upgrade, so this goes by its text. A route's hops are sites and links in turn.
UPDATE tasks SET tags = ARRAY(
    SELECT found[1] || ':' || found[2] FROM regexp_matches(record, '"(endpoint|schedule)":"([0-9a-f-]{36})"', 'g') found
    UNION
    SELECT 'link:' || btrim(name, '"')
    FROM regexp_matches(record, '"hops":\[([^]]*)\]', 'g') route,
         unnest(string_to_array(route[1], ',')) WITH ORDINALITY AS hop (name, place)
    WHERE place % 2 = 0
    UNION
    SELECT 'risk' WHERE live AND record LIKE '%"risk":"%'
) WHERE NOT dry_run;

-- The same for the ended tasks that lists show, in the order of a page.
CREATE TABLE ended_tags (
    tag text NOT NULL,
    kind text NOT NULL,
    state text NOT NULL,
    task_id uuid NOT NULL REFERENCES tasks ON DELETE CASCADE,
    tenant_id uuid NOT NULL
);
INSERT INTO ended_tags SELECT unnest(tags), kind, state, id, tenant_id FROM tasks WHERE NOT live AND NOT dry_run;
ALTER TABLE ended_tags ADD PRIMARY KEY (tag, kind, state, task_id) INCLUDE (tenant_id);
-- A B-tree would tempt PostgreSQL to read all tasks in order, in search of a tag that none has.
CREATE INDEX ON ended_tags USING hash (task_id);

CREATE FUNCTION index_tags() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'UPDATE' AND NOT OLD.live THEN
        DELETE FROM ended_tags WHERE task_id = OLD.id;
    END IF;
    INSERT INTO ended_tags SELECT unnest(NEW.tags), NEW.kind, NEW.state, NEW.id, NEW.tenant_id ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER index_tags AFTER INSERT OR UPDATE ON tasks FOR EACH ROW WHEN (NOT NEW.live AND NOT NEW.dry_run)
EXECUTE FUNCTION index_tags();

-- What is removed keeps its row, for statements and history. A tenant's name stays taken, and an endpoint's is free again.
ALTER TABLE tenants ADD removed_at timestamptz;
ALTER TABLE endpoints ADD removed_at timestamptz, DROP CONSTRAINT endpoints_tenant_id_name_key;
CREATE UNIQUE INDEX ON endpoints (tenant_id, name) WHERE removed_at IS NULL;

-- An older agent of its endpoint, whose root had nothing in common with its own when they were last compared.
ALTER TABLE agents ADD differs_from uuid;

ALTER TABLE audit_entries
    -- The name of the API token that was used.
    ADD token_name text,
    -- The name of what the route's id stood for.
    ADD subject text;
-- Why it was turned down.
ALTER TABLE audit_outcomes ADD refusal text;
