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
CREATE INDEX ON tasks USING gin (tags) WHERE NOT live AND NOT dry_run;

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
