-- An account is a tenant, or with a null tenant_id, the operators.
CREATE TABLE users (
    id uuid PRIMARY KEY,
    tenant_id uuid REFERENCES tenants,
    name text NOT NULL,
    role text NOT NULL CHECK (role IN ('viewer', 'member', 'admin')),
    -- Argon2id, as a PHC string.
    password_hash text,
    -- The issuer and subject of the first sign-in by OIDC. Later ones must have the same.
    oidc_identity text,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_sign_in_at timestamptz
);
CREATE UNIQUE INDEX ON users (name, coalesce(tenant_id::text, ''));

ALTER TABLE tokens
    ADD kind text NOT NULL DEFAULT 'api' CHECK (kind IN ('api', 'session', 'link')),
    ADD name text NOT NULL DEFAULT 'context',
    ADD access text NOT NULL DEFAULT 'admin' CHECK (access IN ('viewer', 'member', 'admin')),
    -- Null for all.
    ADD scopes jsonb,
    ADD user_id uuid REFERENCES users ON DELETE CASCADE,
    -- The API token that this one was made with.
    ADD parent_id uuid REFERENCES tokens ON DELETE CASCADE,
    -- The oldest signing key under which it is honoured.
    ADD key_id integer NOT NULL DEFAULT 1,
    -- A link is known by a short random code, and not by a JWT.
    ADD code_digest text UNIQUE,
    ADD last_used_at timestamptz;
CREATE INDEX ON tokens (tenant_id);
CREATE INDEX ON tokens (user_id);
CREATE INDEX ON tokens (parent_id);
CREATE INDEX ON tokens (agent_id);

ALTER TABLE agents ADD revoked_at timestamptz;

-- Sign-ins that have failed or are under way, by account and name, and by address.
CREATE UNLOGGED TABLE sign_in_counts (
    subject text PRIMARY KEY,
    since timestamptz NOT NULL DEFAULT now(),
    count integer NOT NULL DEFAULT 1
);

CREATE TABLE oidc_provider (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    issuer text NOT NULL,
    client_id text NOT NULL,
    client_secret text,
    ca_pem text
);

-- Browsers that have been sent to the provider.
CREATE UNLOGGED TABLE oidc_flows (
    state text PRIMARY KEY,
    tenant text,
    nonce text NOT NULL,
    verifier text NOT NULL,
    began_at timestamptz NOT NULL DEFAULT now()
);

-- An entry is written before its action, so that no action goes unrecorded, and its outcome after.
CREATE TABLE audit_entries (
    id uuid PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    tenant_id uuid REFERENCES tenants,
    actor text NOT NULL,
    token_id uuid,
    action text NOT NULL,
    target text NOT NULL,
    detail text,
    address text
);
CREATE INDEX ON audit_entries (tenant_id, id);

CREATE TABLE audit_outcomes (
    id uuid PRIMARY KEY REFERENCES audit_entries,
    status smallint NOT NULL,
    -- The id of what the action made.
    created text
);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the audit log is append-only';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_entries EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_outcomes EXECUTE FUNCTION refuse_change();

CREATE TABLE inboxes (
    id uuid PRIMARY KEY,
    endpoint_id uuid NOT NULL REFERENCES endpoints,
    guest_id uuid NOT NULL REFERENCES tenants,
    path text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON inboxes (endpoint_id);
CREATE INDEX ON inboxes (guest_id);

ALTER TABLE tenants ADD destinations jsonb NOT NULL DEFAULT '{}';

-- A rate that was reserved for a while. One that is still going on ends when it would lapse by itself.
CREATE TABLE meter_spans (
    -- The transfer, or the reservation's pair.
    part_id uuid NOT NULL,
    -- 0 for guaranteed bandwidth, 1 for spare.
    layer smallint NOT NULL,
    began_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    task_id uuid NOT NULL REFERENCES tasks,
    tenant_id uuid NOT NULL,
    -- In order of name.
    sites text[] NOT NULL,
    rate_bps bigint NOT NULL,
    -- Empty if it costs nothing.
    currency text NOT NULL,
    per_gbps_hour numeric NOT NULL,
    PRIMARY KEY (part_id, layer, began_at)
);
CREATE INDEX ON meter_spans (tenant_id, ended_at);

-- What arrived on a day in UTC. It changes in the same transaction as the task's own count.
CREATE TABLE meter_days (
    task_id uuid NOT NULL REFERENCES tasks,
    day date NOT NULL,
    currency text NOT NULL,
    tenant_id uuid NOT NULL,
    delivered_bytes numeric NOT NULL,
    amount numeric NOT NULL,
    PRIMARY KEY (task_id, day, currency)
);
CREATE INDEX ON meter_days (tenant_id, day);

-- A tenant's usage from the start of a day until some time, by task and currency.
CREATE FUNCTION usage_of(tenant uuid, since timestamptz, until timestamptz)
RETURNS TABLE (task_id uuid, currency text, bits numeric, bytes numeric, amount numeric) LANGUAGE sql STABLE AS $$
    SELECT task_id, currency, round(sum(bits)), greatest(sum(bytes), 0), round(greatest(sum(amount), 0), 2) FROM (
        SELECT task_id, currency, bits, 0 AS bytes, bits * per_gbps_hour / 3600e9 AS amount
        FROM meter_spans,
            LATERAL (SELECT rate_bps * extract(epoch FROM least(ended_at, until) - greatest(began_at, since))::numeric AS bits) part
        WHERE tenant_id = tenant AND ended_at > since AND began_at < until AND bits > 0
        UNION ALL
        SELECT task_id, currency, 0, delivered_bytes, amount FROM meter_days
        WHERE tenant_id = tenant AND day >= (since AT TIME ZONE 'UTC')::date AND day < until AT TIME ZONE 'UTC'
    ) parts GROUP BY 1, 2
$$;

-- The last of a task's samples in each slot of time.
CREATE TABLE samples (
    task_id uuid NOT NULL REFERENCES tasks ON DELETE CASCADE,
    slot timestamptz NOT NULL,
    body jsonb NOT NULL,
    PRIMARY KEY (task_id, slot)
);
CREATE INDEX ON samples (slot);

CREATE TABLE webhooks (
    id uuid PRIMARY KEY,
    tenant_id uuid NOT NULL REFERENCES tenants,
    url text NOT NULL,
    secret text NOT NULL,
    -- Null for the default kinds.
    events jsonb,
    -- The last event from before it was made.
    after_event bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON webhooks (tenant_id);

-- The last event for which deliveries have been made out.
CREATE TABLE webhook_cursor (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    after_event bigint NOT NULL
);
INSERT INTO webhook_cursor (after_event) SELECT coalesce(max(id), 0) FROM events;

CREATE TABLE deliveries (
    id uuid PRIMARY KEY,
    webhook_id uuid NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    type text NOT NULL,
    task_id uuid,
    body text NOT NULL,
    state text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    -- Also a broker's hold on it during an attempt.
    next_attempt_at timestamptz DEFAULT now(),
    attempts jsonb NOT NULL DEFAULT '[]',
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON deliveries (webhook_id, id);
CREATE INDEX ON deliveries (next_attempt_at) WHERE next_attempt_at IS NOT NULL;
