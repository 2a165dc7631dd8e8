-- One row. Every planning transaction locks it first, so they run one at a time across all replicas.
CREATE TABLE planner (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    epoch bigint NOT NULL DEFAULT 0,
    -- Rises with every change to the topology, links, controllers, tenants, tariffs or endpoints.
    settings_revision bigint NOT NULL DEFAULT 0,
    -- Rises with every change to a task.
    revision bigint NOT NULL DEFAULT 0,
    -- When the reconciler last changed a task.
    planned_at timestamptz NOT NULL DEFAULT 'epoch',
    topology jsonb NOT NULL DEFAULT '{"sites": [], "links": []}'
);
INSERT INTO planner DEFAULT VALUES;

-- From each leader's last change to the next leader's start. A restore from backup loses what was made in such a time.
CREATE TABLE blind_spots (
    began_at timestamptz PRIMARY KEY,
    ended_at timestamptz NOT NULL
);

-- What a link's controller has reported of it, and its drain.
CREATE TABLE link_conditions (
    link text PRIMARY KEY,
    condition jsonb NOT NULL
);

CREATE TABLE tariffs (
    name text PRIMARY KEY,
    prices jsonb NOT NULL
);

CREATE TABLE signing_keys (
    id text PRIMARY KEY,
    pkcs8 bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE controllers (
    name text PRIMARY KEY,
    driver text NOT NULL DEFAULT 'webhook' CHECK (driver IN ('webhook', 'restconf')),
    url text NOT NULL,
    secret text NOT NULL,
    -- For RESTCONF: the login, and where each link's ends meet the carrier.
    credentials text,
    attachments jsonb NOT NULL DEFAULT '[]',
    lead_time_ms bigint NOT NULL,
    min_interval_ms bigint NOT NULL,
    -- Whether it gives an allocation up by itself when its time has passed.
    expires boolean NOT NULL DEFAULT true,
    orphans_released bigint NOT NULL DEFAULT 0,
    unknown_allocations uuid[] NOT NULL DEFAULT '{}',
    ca_pem text,
    error text
);

CREATE TABLE tenants (
    id uuid PRIMARY KEY,
    name text NOT NULL UNIQUE,
    number integer GENERATED ALWAYS AS IDENTITY UNIQUE,
    terms jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE endpoints (
    id uuid PRIMARY KEY,
    tenant_id uuid NOT NULL REFERENCES tenants,
    name text NOT NULL,
    site text NOT NULL,
    max_rate_bps bigint,
    max_files_per_s integer,
    UNIQUE (tenant_id, name)
);

CREATE TABLE agents (
    id uuid PRIMARY KEY,
    endpoint_id uuid NOT NULL REFERENCES endpoints,
    key text NOT NULL UNIQUE,
    hello jsonb,
    -- The WebSocket that is open now, if any. A broker that is killed cannot clear it, so it also lapses.
    connection_id uuid,
    last_seen_at timestamptz,
    clock_offset_ms bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON agents (endpoint_id);

-- A JWT is honoured only while its row exists.
CREATE TABLE tokens (
    id uuid PRIMARY KEY,
    role text NOT NULL CHECK (role IN ('operator', 'tenant', 'agent', 'invite')),
    tenant_id uuid REFERENCES tenants,
    endpoint_id uuid REFERENCES endpoints,
    -- For an invite, the agent that used it.
    agent_id uuid REFERENCES agents,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz
);

-- Transfers, reservations, schedules and checkups.
CREATE TABLE tasks (
    id uuid PRIMARY KEY,
    tenant_id uuid NOT NULL REFERENCES tenants,
    kind text NOT NULL,
    state text NOT NULL,
    dry_run boolean NOT NULL,
    -- The task is running, or still holds bandwidth or a grant.
    live boolean NOT NULL,
    -- The version of the record's layout.
    format integer NOT NULL,
    -- The planner's revision when this was last written.
    revision bigint NOT NULL,
    -- In JSON: the request, status, booking and allocations, with the calls owed to controllers.
    record text NOT NULL
);
-- A re-plan writes thousands of records at once, and compressing them would take most of its time.
ALTER TABLE tasks ALTER record SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
CREATE INDEX ON tasks (revision);
CREATE INDEX ON tasks (id) WHERE live;
CREATE INDEX ON tasks (tenant_id, id);

CREATE TABLE events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    task_id uuid NOT NULL REFERENCES tasks ON DELETE CASCADE,
    body jsonb NOT NULL
);
CREATE INDEX ON events (task_id, id);

-- One row for each of a grant's two agents: what it is to be told, and what it last said.
CREATE TABLE grant_holders (
    grant_id uuid NOT NULL,
    agent_id uuid NOT NULL REFERENCES agents,
    task_id uuid NOT NULL REFERENCES tasks ON DELETE CASCADE,
    -- Null once withdrawn.
    token text,
    report jsonb,
    reported_at timestamptz,
    refusal text,
    stopped boolean NOT NULL DEFAULT false,
    PRIMARY KEY (agent_id, grant_id)
);
CREATE INDEX ON grant_holders (task_id);

CREATE TABLE idempotency_keys (
    -- The tenant's id, or the nil id for operators.
    owner uuid NOT NULL,
    key text NOT NULL,
    fingerprint bytea NOT NULL,
    response jsonb,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (owner, key)
);
CREATE INDEX ON idempotency_keys (created_at);
