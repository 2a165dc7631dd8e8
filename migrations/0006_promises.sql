ALTER TABLE planner
    -- How often agents should report on work that runs as planned.
    ADD report_every_ms integer NOT NULL DEFAULT 200,
    -- The reconciler is behind, so new tasks are turned away.
    ADD overloaded boolean NOT NULL DEFAULT false,
    -- Usage from before this has been deleted.
    ADD usage_kept_from timestamptz NOT NULL DEFAULT 'epoch';

-- Carries what agents say from the broker that they are connected to, to the one that plans. Agents repeat themselves, so
-- a row may be lost.
CREATE UNLOGGED TABLE status_batches (
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    body text NOT NULL
);
ALTER TABLE status_batches ALTER body SET STORAGE EXTERNAL;

CREATE SEQUENCE grant_stamps;
ALTER TABLE grant_holders
    DROP report, DROP reported_at, DROP refusal, DROP stopped,
    -- Rises with each change, so that an agent is sent only what it lacks.
    ADD stamp bigint NOT NULL DEFAULT nextval('grant_stamps'),
    -- Compressing a signed token takes time, and saves little.
    ALTER token SET STORAGE EXTERNAL,
    SET (toast_tuple_target = 8160);

-- A re-plan rewrites thousands of records, and the default method would take most of its time.
DO $$ BEGIN
    ALTER TABLE tasks ALTER record SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
END $$;

-- Null until its first self-test, and when an operator asks for another.
ALTER TABLE agents ADD measured_at timestamptz;

CREATE TABLE capacities (
    endpoint_id uuid PRIMARY KEY REFERENCES endpoints,
    -- The planner's revision when this was last written.
    revision bigint NOT NULL,
    -- In JSON: its gateways, their self-tests, and what its transfers have shown.
    record text NOT NULL
);

-- The transfers that were promised a deadline, by the day on which they ended. Each counts at both of its endpoints.
CREATE TABLE deadline_days (
    endpoint_id uuid NOT NULL,
    day date NOT NULL,
    is_source boolean NOT NULL,
    kept bigint NOT NULL,
    missed bigint NOT NULL,
    failed bigint NOT NULL,
    delivered_bytes numeric NOT NULL,
    promised_ms bigint NOT NULL,
    taken_ms bigint NOT NULL,
    PRIMARY KEY (endpoint_id, day, is_source)
);
CREATE INDEX ON deadline_days (day);

-- What others have sent on shared links, by the minute.
CREATE TABLE traffic_readings (
    link text NOT NULL,
    at timestamptz NOT NULL,
    rate_bps bigint NOT NULL,
    PRIMARY KEY (link, at)
);

-- The hourly means that a link's forecast is learnt from. They change only with the settings' revision.
CREATE TABLE traffic_histories (
    link text PRIMARY KEY,
    last_hour timestamptz NOT NULL,
    hours jsonb NOT NULL
);
