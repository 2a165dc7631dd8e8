SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION 'the audit log is append-only';
END $$;
CREATE FUNCTION public.usage_of(tenant uuid, since timestamp with time zone, until timestamp with time zone) RETURNS TABLE(task_id uuid, currency text, bits numeric, bytes numeric, amount numeric)
    LANGUAGE sql STABLE
    AS $$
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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE public.agents (
    id uuid NOT NULL,
    endpoint_id uuid NOT NULL,
    key text NOT NULL,
    hello jsonb,
    connection_id uuid,
    last_seen_at timestamp with time zone,
    clock_offset_ms bigint DEFAULT 0 NOT NULL,
    revoked_at timestamp with time zone
);
CREATE TABLE public.audit_entries (
    id uuid NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    tenant_id uuid,
    actor text NOT NULL,
    token_id uuid,
    action text NOT NULL,
    target text NOT NULL,
    detail text,
    address text
);
CREATE TABLE public.audit_outcomes (
    id uuid NOT NULL,
    status smallint NOT NULL,
    created text
);
CREATE TABLE public.blind_spots (
    began_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone NOT NULL
);
CREATE TABLE public.controllers (
    name text NOT NULL,
    driver text DEFAULT 'webhook'::text NOT NULL,
    url text NOT NULL,
    secret text NOT NULL,
    credentials text,
    attachments jsonb DEFAULT '[]'::jsonb NOT NULL,
    lead_time_ms bigint NOT NULL,
    min_interval_ms bigint NOT NULL,
    expires boolean DEFAULT true NOT NULL,
    orphans_released bigint DEFAULT 0 NOT NULL,
    unknown_allocations uuid[] DEFAULT '{}'::uuid[] NOT NULL,
    ca_pem text,
    error text,
    CONSTRAINT controllers_driver_check CHECK ((driver = ANY (ARRAY['webhook'::text, 'restconf'::text])))
);
CREATE TABLE public.deliveries (
    id uuid NOT NULL,
    webhook_id uuid NOT NULL,
    type text NOT NULL,
    task_id uuid,
    body text NOT NULL,
    state text DEFAULT 'pending'::text NOT NULL,
    next_attempt_at timestamp with time zone DEFAULT now(),
    attempts jsonb DEFAULT '[]'::jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT deliveries_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'delivered'::text, 'failed'::text])))
);
CREATE TABLE public.endpoints (
    id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    name text NOT NULL,
    site text NOT NULL,
    max_rate_bps bigint,
    max_files_per_s integer
);
CREATE TABLE public.events (
    id bigint NOT NULL,
    task_id uuid NOT NULL,
    body jsonb NOT NULL
);
ALTER TABLE public.events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.file_lists (
    task_id uuid NOT NULL,
    paths text NOT NULL
);
CREATE TABLE public.grant_holders (
    grant_id uuid NOT NULL,
    agent_id uuid NOT NULL,
    task_id uuid NOT NULL,
    token text,
    report jsonb,
    reported_at timestamp with time zone,
    refusal text,
    stopped boolean DEFAULT false NOT NULL
);
CREATE TABLE public.idempotency_keys (
    owner uuid NOT NULL,
    key text NOT NULL,
    fingerprint bytea NOT NULL,
    response jsonb,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.inboxes (
    id uuid NOT NULL,
    endpoint_id uuid NOT NULL,
    guest_id uuid NOT NULL,
    path text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.link_conditions (
    link text NOT NULL,
    condition jsonb NOT NULL
);
CREATE TABLE public.meter_days (
    task_id uuid NOT NULL,
    day date NOT NULL,
    currency text NOT NULL,
    tenant_id uuid NOT NULL,
    delivered_bytes numeric NOT NULL,
    amount numeric NOT NULL
);
CREATE TABLE public.meter_spans (
    part_id uuid NOT NULL,
    layer smallint NOT NULL,
    began_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone NOT NULL,
    task_id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    sites text[] NOT NULL,
    rate_bps bigint NOT NULL,
    currency text NOT NULL,
    per_gbps_hour numeric NOT NULL
);
CREATE UNLOGGED TABLE public.oidc_flows (
    state text NOT NULL,
    tenant text,
    nonce text NOT NULL,
    verifier text NOT NULL,
    began_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.oidc_provider (
    only_row boolean DEFAULT true NOT NULL,
    issuer text NOT NULL,
    client_id text NOT NULL,
    client_secret text,
    ca_pem text,
    CONSTRAINT oidc_provider_only_row_check CHECK (only_row)
);
CREATE TABLE public.planner (
    only_row boolean DEFAULT true NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    settings_revision bigint DEFAULT 0 NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    planned_at timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL,
    topology jsonb DEFAULT '{"links": [], "sites": []}'::jsonb NOT NULL,
    CONSTRAINT planner_only_row_check CHECK (only_row)
);
CREATE UNLOGGED TABLE public.questions (
    id uuid NOT NULL,
    agent_id uuid NOT NULL,
    question text NOT NULL,
    asked_at timestamp with time zone DEFAULT now() NOT NULL,
    sent boolean DEFAULT false NOT NULL,
    answer text
);
CREATE TABLE public.samples (
    task_id uuid NOT NULL,
    slot timestamp with time zone NOT NULL,
    body jsonb NOT NULL
);
CREATE UNLOGGED TABLE public.sign_in_counts (
    subject text NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL,
    count integer DEFAULT 1 NOT NULL
);
CREATE TABLE public.signing_keys (
    id text NOT NULL,
    pkcs8 bytea NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.tariffs (
    name text NOT NULL,
    prices jsonb NOT NULL
);
CREATE TABLE public.tasks (
    id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    kind text NOT NULL,
    state text NOT NULL,
    dry_run boolean NOT NULL,
    live boolean NOT NULL,
    format integer NOT NULL,
    revision bigint NOT NULL,
    record text NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY public.tasks ALTER COLUMN record SET STORAGE EXTERNAL;
CREATE TABLE public.tenants (
    id uuid NOT NULL,
    name text NOT NULL,
    number integer NOT NULL,
    terms jsonb DEFAULT '{}'::jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    destinations jsonb DEFAULT '{}'::jsonb NOT NULL
);
ALTER TABLE public.tenants ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.tenants_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.tokens (
    id uuid NOT NULL,
    role text NOT NULL,
    tenant_id uuid,
    endpoint_id uuid,
    agent_id uuid,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone,
    kind text DEFAULT 'api'::text NOT NULL,
    name text DEFAULT 'context'::text NOT NULL,
    access text DEFAULT 'admin'::text NOT NULL,
    scopes jsonb,
    user_id uuid,
    parent_id uuid,
    key_id integer DEFAULT 1 NOT NULL,
    code_digest text,
    last_used_at timestamp with time zone,
    CONSTRAINT tokens_access_check CHECK ((access = ANY (ARRAY['viewer'::text, 'member'::text, 'admin'::text]))),
    CONSTRAINT tokens_kind_check CHECK ((kind = ANY (ARRAY['api'::text, 'session'::text, 'link'::text]))),
    CONSTRAINT tokens_role_check CHECK ((role = ANY (ARRAY['operator'::text, 'tenant'::text, 'agent'::text, 'invite'::text])))
);
CREATE TABLE public.users (
    id uuid NOT NULL,
    tenant_id uuid,
    name text NOT NULL,
    role text NOT NULL,
    password_hash text,
    oidc_identity text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    last_sign_in_at timestamp with time zone,
    CONSTRAINT users_role_check CHECK ((role = ANY (ARRAY['viewer'::text, 'member'::text, 'admin'::text])))
);
CREATE TABLE public.webhook_cursor (
    only_row boolean DEFAULT true NOT NULL,
    after_event bigint NOT NULL,
    CONSTRAINT webhook_cursor_only_row_check CHECK (only_row)
);
CREATE TABLE public.webhooks (
    id uuid NOT NULL,
    tenant_id uuid NOT NULL,
    url text NOT NULL,
    secret text NOT NULL,
    events jsonb,
    after_event bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);
INSERT INTO public._sqlx_migrations VALUES (1, 'initial', '2026-12-29 05:16:53.678411+00', true, '\x9010b40dc914821cc89daf5f928a7327cf6d50764df4b846fc3ef3d1dbbb6f9f6a24b2bc06cba813837c8a2494b1f878', 512698531);
INSERT INTO public._sqlx_migrations VALUES (2, 'datasets', '2026-12-29 05:16:54.198485+00', true, '\x394e892ccadf20b76554c9b65b5e7de27b32a4a1a4255a113fab0665b52609431cc43660bd7b925cbe6970709f99b046', 111254433);
INSERT INTO public._sqlx_migrations VALUES (3, 'accounts', '2026-12-29 05:16:54.318875+00', true, '\x1ef3d1012a42a2f460806b6a7b0a48099f6748de54efd229a12f51fdb683b712e7da88fe4fef37ee288a1dfbd55c48af', 624458196);
INSERT INTO public.agents VALUES ('01a2c03a-fd53-73e4-a2cb-553fc1cf93f2', '01a2c03a-f54f-7090-8c6b-53f3226983f6', 'sha256//29AoUBbm/qLaT3v/JPCR2u4afDPefkIjLMgpMVxG5yo=', '{"rdma": {"ports": [], "required": false, "unavailable": "there is no RDMA device, or libibverbs is not installed", "lockable_bytes": null}, "boot_id": "f9634115-5fa4-4aee-94b3-a5503ef542fd", "release": "0.1.0", "has_root": true, "protocol": 1, "addresses": ["127.193.60.1"], "last_port": 4464, "read_only": false, "first_port": 4433, "allowed_nets": ["127.0.0.0/8"], "cannot_route": null, "send_buffer_bytes": 33554432, "receive_buffer_bytes": 33554432}', 'c81562f2-e6a4-4f5e-85c1-62a40d8767fb', '2026-12-29 05:17:38.815211+00', 0, NULL);
INSERT INTO public.agents VALUES ('01a2c03b-0892-70d3-a59a-0b19e43cb2e3', '01a2c03b-0210-71f9-b1c6-ce147bc8540a', 'sha256//8vRxljldNg+h8sZhutmvJYScAcsbJERzAPU6dK9G+Go=', '{"rdma": {"ports": [], "required": false, "unavailable": "there is no RDMA device, or libibverbs is not installed", "lockable_bytes": null}, "boot_id": "9c9f999d-e195-4aea-966e-141eb34dc81e", "release": "0.1.0", "has_root": true, "protocol": 1, "addresses": ["127.193.60.2"], "last_port": 4464, "read_only": false, "first_port": 4433, "allowed_nets": ["127.0.0.0/8"], "cannot_route": null, "send_buffer_bytes": 33554432, "receive_buffer_bytes": 33554432}', NULL, '2026-12-29 05:17:40.246443+00', -3, NULL);
INSERT INTO public.audit_entries VALUES ('01a2c03a-ee70-7526-bbd1-85bec7558b62', '2026-12-29 05:16:57.348348+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'set_tariff', '/v1/tariffs/default', '{"currency":"EUR","per_deadline_gbps":"0","per_gbps_hour":"90000","per_tb":"900000000"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03a-f13e-7422-aae5-f8c57961fde6', '2026-12-29 05:16:58.053258+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'apply_topology', '/v1/topology', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03a-f362-74dc-bf51-517fc8fc448d', '2026-12-29 05:16:58.596143+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'create_tenant', '/v1/tenants', '{"name":"acme"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03a-f51a-7620-a7f2-f1d6fcd689b5', '2026-12-29 05:16:59.043406+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'create_invite', '/v1/invites', '{"endpoint":"hq","site":"hq","tenant":"acme"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03a-fe0f-7055-b66d-cd3c04537a35', '2026-12-29 05:17:01.102494+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'invite for hq', '01a2c03a-f570-7048-913d-8c2801035649', 'enrol_agent', '/v1/agents', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-01d0-7541-93e0-7c3de2b4c5ec', '2026-12-29 05:17:02.289558+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'create_invite', '/v1/invites', '{"endpoint":"aidc","site":"aidc","tenant":"acme"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-08d7-741b-bf94-0848daf93636', '2026-12-29 05:17:03.971371+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'invite for aidc', '01a2c03b-024b-7072-a3c7-fc94415331fa', 'enrol_agent', '/v1/agents', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-13e8-7658-a442-d2ef4ddbcb1a', '2026-12-29 05:17:06.922396+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'create_tenant', '/v1/tenants', '{"name":"guest"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-150f-73bb-b889-09a9eed6cbc7', '2026-12-29 05:17:07.215929+00', NULL, 'token admin.context', '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'set_tenant_terms', '/v1/tenants/acme/terms', '{"dscps":[],"max_tasks":25000,"prefixes":[],"weight":3}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-15fe-7511-a9d5-46ab33d4dedd', '2026-12-29 05:17:07.454683+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_user', '/v1/users', '{"name":"data@acme.example","role":"member"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-16ca-7497-b1f0-738331ae6772', '2026-12-29 05:17:07.658549+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_inbox', '/v1/inboxes', '{"endpoint":"aidc","guest":"guest"}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-17d0-73df-a280-27f924a61f9a', '2026-12-29 05:17:07.920789+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'set_destinations', '/v1/destinations', '{"sites":["hq","aidc"]}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-1844-72f8-b038-50c2f6687f4e', '2026-12-29 05:17:08.037033+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_schedule', '/v1/schedules', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-18fe-72a2-b648-29dae13365b2', '2026-12-29 05:17:08.223038+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'pause_schedule', '/v1/schedules/01a2c03b-1845-7ca3-ac7f-d02bebac3d88/pause', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-19ee-761e-8c6e-01f37b0e53cf', '2026-12-29 05:17:08.46299+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_transfer', '/v1/transfers', '{"within_s":3600}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-231b-7102-8ee9-1ed6cdefef46', '2026-12-29 05:17:10.811641+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_reservation', '/v1/reservations', '{"duration_s":3600,"endpoints":["hq","aidc"],"prefixes":{},"protect":false,"rate_bps":1000000}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-2503-71bc-baed-6146685ea04c', '2026-12-29 05:17:11.29963+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_forward', '/v1/reservations/01a2c03b-231c-795f-88cb-cc8348005cac/forwards', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-2ade-7304-90c0-f5a7c510e083', '2026-12-29 05:17:12.798899+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'release_reservation', '/v1/reservations/01a2c03b-231c-795f-88cb-cc8348005cac/release', NULL, '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-2e80-7235-9a54-93e13ba3de8b', '2026-12-29 05:17:13.728896+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'create_transfer', '/v1/transfers', '{"max_rate_bps":100000}', '127.0.0.1');
INSERT INTO public.audit_entries VALUES ('01a2c03b-85ef-7135-8149-379474e485fe', '2026-12-29 05:17:36.130427+00', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'token context', '01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'pause_transfer', '/v1/transfers/01a2c03b-2e83-7176-9a38-a6a6f84020aa/pause', NULL, '127.0.0.1');
INSERT INTO public.audit_outcomes VALUES ('01a2c03a-ee70-7526-bbd1-85bec7558b62', 200, NULL);
INSERT INTO public.audit_outcomes VALUES ('01a2c03a-f13e-7422-aae5-f8c57961fde6', 200, NULL);
INSERT INTO public.audit_outcomes VALUES ('01a2c03a-f362-74dc-bf51-517fc8fc448d', 201, '01a2c03a-f374-7639-95bc-20b4ba2e16bc');
INSERT INTO public.audit_outcomes VALUES ('01a2c03a-f51a-7620-a7f2-f1d6fcd689b5', 201, '01a2c03a-f570-7048-913d-8c2801035649');
INSERT INTO public.audit_outcomes VALUES ('01a2c03a-fe0f-7055-b66d-cd3c04537a35', 200, '01a2c03a-fd53-73e4-a2cb-553fc1cf93f2');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-01d0-7541-93e0-7c3de2b4c5ec', 201, '01a2c03b-024b-7072-a3c7-fc94415331fa');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-08d7-741b-bf94-0848daf93636', 200, '01a2c03b-0892-70d3-a59a-0b19e43cb2e3');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-13e8-7658-a442-d2ef4ddbcb1a', 201, '01a2c03b-13ff-73ed-9ff3-c390673219b5');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-150f-73bb-b889-09a9eed6cbc7', 200, NULL);
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-15fe-7511-a9d5-46ab33d4dedd', 201, '01a2c03b-1613-75e5-816e-fee33d663958');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-16ca-7497-b1f0-738331ae6772', 201, '01a2c03b-16f2-7382-98f7-98f87d2d10c6');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-17d0-73df-a280-27f924a61f9a', 200, NULL);
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-1844-72f8-b038-50c2f6687f4e', 201, '01a2c03b-1845-7ca3-ac7f-d02bebac3d88');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-18fe-72a2-b648-29dae13365b2', 200, NULL);
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-19ee-761e-8c6e-01f37b0e53cf', 201, '01a2c03b-19f0-75f4-9a70-443c704217b5');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-231b-7102-8ee9-1ed6cdefef46', 201, '01a2c03b-231c-795f-88cb-cc8348005cac');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-2503-71bc-baed-6146685ea04c', 201, '01a2c03b-2532-7a04-9a7e-f45f4edf15aa');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-2ade-7304-90c0-f5a7c510e083', 200, NULL);
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-2e80-7235-9a54-93e13ba3de8b', 201, '01a2c03b-2e83-7176-9a38-a6a6f84020aa');
INSERT INTO public.audit_outcomes VALUES ('01a2c03b-85ef-7135-8149-379474e485fe', 200, NULL);
INSERT INTO public.blind_spots VALUES ('1970-01-01 00:00:00+00', '2026-12-29 05:16:56.775614+00');
INSERT INTO public.endpoints VALUES ('01a2c03a-f54f-7090-8c6b-53f3226983f6', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'hq', 'hq', NULL, NULL);
INSERT INTO public.endpoints VALUES ('01a2c03b-0210-71f9-b1c6-ce147bc8540a', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'aidc', 'aidc', NULL, NULL);
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (1, '01a2c03b-1845-7ca3-ac7f-d02bebac3d88', '{"at": "2026-12-29T05:17:08.037808969Z", "id": 0, "kind": "submitted", "state": "scheduled", "message": "its first run is at 2027-01-01T01:30:00Z"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (2, '01a2c03b-1845-7ca3-ac7f-d02bebac3d88', '{"at": "2026-12-29T05:17:08.251795916Z", "id": 0, "kind": "state_changed", "state": "paused", "message": "paused by its tenant"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (3, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:08.464381190Z", "id": 0, "kind": "submitted", "state": "scanning", "message": "from hq to aidc"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (4, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:09.851429901Z", "id": 0, "kind": "scanned", "state": "scanning", "message": "1 of 1 files to copy, 1.8 kB"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (5, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:09.851429901Z", "id": 0, "kind": "admitted", "state": "scheduled", "message": "up to 80 kbit/s booked, to finish by 2026-12-29T06:11:40Z"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (6, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:09.851429901Z", "id": 0, "kind": "rate_changed", "state": "scheduled", "message": "line is now granted 9.9 Mbit/s"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (7, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:09.851429901Z", "id": 0, "kind": "state_changed", "state": "running", "message": "bandwidth is in force"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (8, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:10.423260973Z", "id": 0, "kind": "state_changed", "state": "succeeded", "message": "1 copied, 0 unchanged, 0 skipped, 0 failed"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (9, '01a2c03b-19f0-75f4-9a70-443c704217b5', '{"at": "2026-12-29T05:17:10.595367567Z", "id": 0, "kind": "released", "state": "succeeded", "message": "all bandwidth has been given back"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (10, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:10.812599796Z", "id": 0, "kind": "submitted", "state": "scheduled", "message": "between hq, aidc"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (11, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:10.812599796Z", "id": 0, "kind": "admitted", "state": "scheduled", "message": "1 Mbit/s each way, with no burst, from 2026-12-29T05:17:10Z to 2026-12-29T06:17:10Z"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (12, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:10.862587793Z", "id": 0, "kind": "rate_changed", "state": "scheduled", "message": "hq - aidc: line is now granted 1 Mbit/s"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (13, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:10.863311538Z", "id": 0, "kind": "state_changed", "state": "running", "message": "bandwidth is in force"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (14, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:11.494955212Z", "id": 0, "kind": "service_changed", "state": "running", "message": "forward 01a2c03b-2532-7a04-9a7e-f45f4edf15aa is added"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (15, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:12.193400252Z", "id": 0, "kind": "service_changed", "state": "running", "message": "forward 01a2c03b-2532-7a04-9a7e-f45f4edf15aa is active"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (16, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:12.872437691Z", "id": 0, "kind": "ending_soon", "state": "running", "message": "it ends at 2026-12-29T05:17:12Z, which resets the connections of its forwards, shares and routes"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (17, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:12.872437691Z", "id": 0, "kind": "service_changed", "state": "running", "message": "forward 01a2c03b-2532-7a04-9a7e-f45f4edf15aa is closed: its reservation has ended"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (18, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:12.872437691Z", "id": 0, "kind": "state_changed", "state": "succeeded", "message": "released early by its tenant"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (19, '01a2c03b-231c-795f-88cb-cc8348005cac', '{"at": "2026-12-29T05:17:13.219720888Z", "id": 0, "kind": "released", "state": "succeeded", "message": "all bandwidth has been given back"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (20, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:13.731093538Z", "id": 0, "kind": "submitted", "state": "scanning", "message": "from hq to aidc"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (21, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:31.475319852Z", "id": 0, "kind": "scanned", "state": "scanning", "message": "24 of 24 files to copy, 43.2 kB"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (22, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:31.475319852Z", "id": 0, "kind": "admitted", "state": "scheduled", "message": "a floor of 97.1 kbit/s booked"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (23, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:31.475319852Z", "id": 0, "kind": "rate_changed", "state": "scheduled", "message": "line is now granted 100 kbit/s"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (24, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:31.475319852Z", "id": 0, "kind": "state_changed", "state": "running", "message": "bandwidth is in force"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (25, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:36.216725682Z", "id": 0, "kind": "state_changed", "state": "paused", "message": "paused on request"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (26, '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '{"at": "2026-12-29T05:17:36.319797586Z", "id": 0, "kind": "rate_changed", "state": "paused", "message": "line is now granted 0 bit/s"}');
INSERT INTO public.grant_holders VALUES ('26658186-ad88-42c4-9ca3-3c10e105c7a8', '01a2c03b-0892-70d3-a59a-0b19e43cb2e3', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', 'eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6Z3JhbnQ6MSIsImV4cCI6MTc5ODUyMjM1NiwiaWQiOiIyNjY1ODE4Ni1hZDg4LTQyYzQtOWNhMy0zYzEwZTEwNWM3YTgiLCJ0YXNrIjoiMDFhMmMwM2ItMmU4My03MTc2LTlhMzgtYTZhNmY4NDAyMGFhIiwiYXR0ZW1wdCI6MSwiZXBvY2giOjE3OTg1MjE0MTcsInNlcXVlbmNlIjoxMSwic291cmNlIjp7ImFnZW50IjoiMDFhMmMwM2EtZmQ1My03M2U0LWEyY2ItNTUzZmMxY2Y5M2YyIiwia2V5Ijoic2hhMjU2Ly8yOUFvVUJibS9xTGFUM3YvSlBDUjJ1NGFmRFBlZmtJakxNZ3BNVnhHNXlvPSJ9LCJkZXN0aW5hdGlvbiI6eyJhZ2VudCI6IjAxYTJjMDNiLTA4OTItNzBkMy1hNTlhLTBiMTllNDNjYjJlMyIsImtleSI6InNoYTI1Ni8vOHZSeGxqbGROZytoOHNaaHV0bXZKWVNjQWNzYkpFUnpBUFU2ZEs5RytHbz0ifSwid29yayI6eyJraW5kIjoiY29weSIsImZyb20iOiIvZGF0YSIsInRvIjoiL2RhdGEiLCJhZG1pdHRlZCI6dHJ1ZSwidGVybXMiOnsib3B0aW9ucyI6eyJjb21wYXJlIjoic2l6ZV9hbmRfdGltZSIsIm92ZXJ3cml0ZSI6ImFsd2F5cyIsImZpbHRlcnMiOltdLCJmaWxlc19mcm9tIjpudWxsLCJtaW5fYWdlX3MiOm51bGwsImRlbGV0ZSI6ZmFsc2UsIm1heF9kZWxldGUiOm51bGwsImFsbG93X2VtcHR5X3NvdXJjZSI6ZmFsc2UsImF0b21pYyI6ZmFsc2UsIm1heF9wYWlycyI6bnVsbH0sImRyeV9ydW4iOmZhbHNlLCJ2ZXJpZnkiOmZhbHNlLCJmaWxlX2xpc3QiOm51bGwsImJlZ2FuX2F0IjoiMjAyNi0xMi0yOVQwNToxNzoxMy43MzEwOTM1MzhaIiwicGFpciI6MCwib3RoZXJfcGFpcnMiOjAsImZvdW5kX2JlZm9yZSI6MjQsImFsbF9zdG9yZWQiOm51bGwsImd1ZXN0IjpmYWxzZX19LCJtYXhfcmF0ZV9icHMiOjEwMDAwMCwic3BhcmVfdW50aWwiOiIyMDI2LTEyLTI5VDA1OjE4OjM2LjMxOTc5NzU4NloiLCJwYXRocyI6W3siYWxsb2NhdGlvbiI6IjAxYTJjMDNiLTJlODMtNzE3Ni04ODZiLWVmM2IxZGU3NDljYiIsImxpbmtzIjpbImxpbmUiXSwic3RlZXJpbmciOnsic291cmNlX2FkZHJlc3MiOiIxMjcuMTkzLjYwLjEiLCJzb3VyY2VfcG9ydCI6NDQ2MiwiZGVzdGluYXRpb25fYWRkcmVzcyI6IjEyNy4xOTMuNjAuMiIsImRlc3RpbmF0aW9uX3BvcnQiOjQ0NjEsImRzY3AiOjB9LCJydHRfdXMiOjQwMDAsInNoYXJlZCI6ZmFsc2UsImFsbG9jYXRlZCI6ZmFsc2UsImZvcndhcmRfYnBzIjo2NDAwMCwicmV2ZXJzZV9icHMiOjY0MDAwLCJndWFyYW50ZWVkX2JwcyI6MCwiZ3VhcmFudGVlZF91bnRpbCI6IjE5NzAtMDEtMDFUMDA6MDA6MDBaIiwic3ltbWV0cmljIjpmYWxzZSwiY29udHJvbGxlZCI6ZmFsc2UsImJhY2t1cCI6ZmFsc2V9XX0.fS_6qjpnc6y4eTt7HH6crlDXu6vORMEqR0Gg_T-TRJ78RC1n8sTLQxywuWQZ_9YpDVsSZHVOmy_pmH-vSg_KAw', '{"grant": "26658186-ad88-42c4-9ca3-3c10e105c7a8", "paths": [{"health": {"loss": 0.0, "rdma": null, "lanes": 5, "state": "up", "rtt_us": 41666, "dialled": true, "rate_bps": 0, "mtu_bytes": 1228, "transport": "quic", "usable_bps": null, "lost_packets": 0, "sent_packets": 657, "transport_note": "at 127.193.60.2 there is no RDMA device, or libibverbs is not installed"}, "allocation": "01a2c03b-2e83-7176-886b-ef3b1de749cb", "delivered_bytes": 16985}], "stage": "scanned", "tally": {"files": {"found": 24, "copied": 8, "failed": 0, "skipped": 0, "unchanged": 0}, "listed": 24, "blocked": null, "deleted": 0, "problems": [], "to_delete": 0, "space_bytes": [43200, 66940870656], "needed_bytes": 43200, "needed_files": 24, "listing_digest": "af1349b9f5f9a1a6a0404dea36dcc949", "received_bytes": 15746, "discarded_bytes": 0}, "duties": [], "attempt": 1, "version": {"epoch": 1798521417, "sequence": 11}, "busy_ports": [], "limited_by": null, "wants_more": false, "longest_stall_us": 0}', '2026-12-29 05:17:40.104769+00', NULL, false);
INSERT INTO public.grant_holders VALUES ('26658186-ad88-42c4-9ca3-3c10e105c7a8', '01a2c03a-fd53-73e4-a2cb-553fc1cf93f2', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', 'eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6Z3JhbnQ6MSIsImV4cCI6MTc5ODUyMjM1NiwiaWQiOiIyNjY1ODE4Ni1hZDg4LTQyYzQtOWNhMy0zYzEwZTEwNWM3YTgiLCJ0YXNrIjoiMDFhMmMwM2ItMmU4My03MTc2LTlhMzgtYTZhNmY4NDAyMGFhIiwiYXR0ZW1wdCI6MSwiZXBvY2giOjE3OTg1MjE0MTcsInNlcXVlbmNlIjoxMSwic291cmNlIjp7ImFnZW50IjoiMDFhMmMwM2EtZmQ1My03M2U0LWEyY2ItNTUzZmMxY2Y5M2YyIiwia2V5Ijoic2hhMjU2Ly8yOUFvVUJibS9xTGFUM3YvSlBDUjJ1NGFmRFBlZmtJakxNZ3BNVnhHNXlvPSJ9LCJkZXN0aW5hdGlvbiI6eyJhZ2VudCI6IjAxYTJjMDNiLTA4OTItNzBkMy1hNTlhLTBiMTllNDNjYjJlMyIsImtleSI6InNoYTI1Ni8vOHZSeGxqbGROZytoOHNaaHV0bXZKWVNjQWNzYkpFUnpBUFU2ZEs5RytHbz0ifSwid29yayI6eyJraW5kIjoiY29weSIsImZyb20iOiIvZGF0YSIsInRvIjoiL2RhdGEiLCJhZG1pdHRlZCI6dHJ1ZSwidGVybXMiOnsib3B0aW9ucyI6eyJjb21wYXJlIjoic2l6ZV9hbmRfdGltZSIsIm92ZXJ3cml0ZSI6ImFsd2F5cyIsImZpbHRlcnMiOltdLCJmaWxlc19mcm9tIjpudWxsLCJtaW5fYWdlX3MiOm51bGwsImRlbGV0ZSI6ZmFsc2UsIm1heF9kZWxldGUiOm51bGwsImFsbG93X2VtcHR5X3NvdXJjZSI6ZmFsc2UsImF0b21pYyI6ZmFsc2UsIm1heF9wYWlycyI6bnVsbH0sImRyeV9ydW4iOmZhbHNlLCJ2ZXJpZnkiOmZhbHNlLCJmaWxlX2xpc3QiOm51bGwsImJlZ2FuX2F0IjoiMjAyNi0xMi0yOVQwNToxNzoxMy43MzEwOTM1MzhaIiwicGFpciI6MCwib3RoZXJfcGFpcnMiOjAsImZvdW5kX2JlZm9yZSI6MjQsImFsbF9zdG9yZWQiOm51bGwsImd1ZXN0IjpmYWxzZX19LCJtYXhfcmF0ZV9icHMiOjEwMDAwMCwic3BhcmVfdW50aWwiOiIyMDI2LTEyLTI5VDA1OjE4OjM2LjMxOTc5NzU4NloiLCJwYXRocyI6W3siYWxsb2NhdGlvbiI6IjAxYTJjMDNiLTJlODMtNzE3Ni04ODZiLWVmM2IxZGU3NDljYiIsImxpbmtzIjpbImxpbmUiXSwic3RlZXJpbmciOnsic291cmNlX2FkZHJlc3MiOiIxMjcuMTkzLjYwLjEiLCJzb3VyY2VfcG9ydCI6NDQ2MiwiZGVzdGluYXRpb25fYWRkcmVzcyI6IjEyNy4xOTMuNjAuMiIsImRlc3RpbmF0aW9uX3BvcnQiOjQ0NjEsImRzY3AiOjB9LCJydHRfdXMiOjQwMDAsInNoYXJlZCI6ZmFsc2UsImFsbG9jYXRlZCI6ZmFsc2UsImZvcndhcmRfYnBzIjo2NDAwMCwicmV2ZXJzZV9icHMiOjY0MDAwLCJndWFyYW50ZWVkX2JwcyI6MCwiZ3VhcmFudGVlZF91bnRpbCI6IjE5NzAtMDEtMDFUMDA6MDA6MDBaIiwic3ltbWV0cmljIjpmYWxzZSwiY29udHJvbGxlZCI6ZmFsc2UsImJhY2t1cCI6ZmFsc2V9XX0.fS_6qjpnc6y4eTt7HH6crlDXu6vORMEqR0Gg_T-TRJ78RC1n8sTLQxywuWQZ_9YpDVsSZHVOmy_pmH-vSg_KAw', '{"grant": "26658186-ad88-42c4-9ca3-3c10e105c7a8", "paths": [{"health": {"loss": 0.0, "rdma": null, "lanes": 5, "state": "up", "rtt_us": 17097, "dialled": true, "rate_bps": 0, "mtu_bytes": 9000, "transport": "quic", "usable_bps": null, "lost_packets": 2, "sent_packets": 196, "transport_note": "at 127.193.60.1 there is no RDMA device, or libibverbs is not installed"}, "allocation": "01a2c03b-2e83-7176-886b-ef3b1de749cb", "delivered_bytes": 7}], "stage": "scanning", "tally": {"files": {"found": 0, "copied": 0, "failed": 0, "skipped": 0, "unchanged": 0}, "listed": 0, "blocked": null, "deleted": 0, "problems": [], "to_delete": 0, "space_bytes": [0, 0], "needed_bytes": 0, "needed_files": 0, "listing_digest": null, "received_bytes": 0, "discarded_bytes": 0}, "duties": [], "attempt": 1, "version": {"epoch": 1798521417, "sequence": 11}, "busy_ports": [], "limited_by": "grant", "wants_more": false, "longest_stall_us": 0}', '2026-12-29 05:17:39.435359+00', NULL, false);
INSERT INTO public.idempotency_keys VALUES ('00000000-0000-0000-0000-000000000000', '2cce3e4d-a016-4742-beb1-09c5b457edbb', '\x6e9b59402b9194ade85e20fe6857ee1dbb1c367754bf7670f6a5e0a41f5fa8a0', '{"id": "01a2c03a-f374-7639-95bc-20b4ba2e16bc", "name": "acme", "terms": {"dscps": [], "tariff": null, "weight": 1, "prefixes": [], "max_tasks": 25000, "quota_bps": null}, "token": "eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6YXBpIiwianRpIjoiMDFhMmMwM2EtZjM4ZS03MWZiLTllODEtOGEwOGZjNWU2YjczIiwiaWF0IjoxNzk4NTIxNDE4LCJyb2xlIjoidGVuYW50Iiwic3ViIjoiMDFhMmMwM2EtZjM3NC03NjM5LTk1YmMtMjBiNGJhMmUxNmJjIn0.RyYMcmcZWYfuXNP8lZ33QGEREpPeKT24uhU8ZioZhnd6aQCd9QPe_wY39JByfOfIeYSJvjT3dLhqKXOVGKdpBg", "number": 1, "created_at": "2026-12-29T05:16:58.602562Z"}', '2026-12-29 05:16:58.602562+00');
INSERT INTO public.idempotency_keys VALUES ('00000000-0000-0000-0000-000000000000', '30e28451-f46b-4ed6-a64e-63fd053e3259', '\x12a886972c0ee04cb2f40b212db2e24fd8874d2de118a14ed6db507820fe1e6f', '{"id": "01a2c03a-f570-7048-913d-8c2801035649", "token": "eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6YXBpIiwianRpIjoiMDFhMmMwM2EtZjU3MC03MDQ4LTkxM2QtOGMyODAxMDM1NjQ5IiwiaWF0IjoxNzk4NTIxNDE5LCJyb2xlIjoiaW52aXRlIiwic3ViIjoiMDFhMmMwM2EtZjU0Zi03MDkwLThjNmItNTNmMzIyNjk4M2Y2IiwiZXhwIjoxNzk4NjA3ODE5fQ.Ui21lTonIngXr9rZMX0UvvcYzOMl_UNPhMZYMhXphl6ONM9HGR-ISnTqbGLjkjboZY6iUTdG6ueu4QpshWknBQ", "context": {"pin": null, "url": "http://127.193.60.200:7443", "token": "eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6YXBpIiwianRpIjoiMDFhMmMwM2EtZjU3MC03MDQ4LTkxM2QtOGMyODAxMDM1NjQ5IiwiaWF0IjoxNzk4NTIxNDE5LCJyb2xlIjoiaW52aXRlIiwic3ViIjoiMDFhMmMwM2EtZjU0Zi03MDkwLThjNmItNTNmMzIyNjk4M2Y2IiwiZXhwIjoxNzk4NjA3ODE5fQ.Ui21lTonIngXr9rZMX0UvvcYzOMl_UNPhMZYMhXphl6ONM9HGR-ISnTqbGLjkjboZY6iUTdG6ueu4QpshWknBQ", "version": 1}, "endpoint": "hq", "expires_at": "2026-12-30T05:16:59Z"}', '2026-12-29 05:16:59.047296+00');
INSERT INTO public.idempotency_keys VALUES ('00000000-0000-0000-0000-000000000000', 'a3a7226b-5ed5-41f9-9306-29c44a9317c9', '\x2dd111a25771076c261dbeb73b676a041ad72c6af66a3475b082d624ff844f31', '{"id": "01a2c03b-024b-7072-a3c7-fc94415331fa", "token": "eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6YXBpIiwianRpIjoiMDFhMmMwM2ItMDI0Yi03MDcyLWEzYzctZmM5NDQxNTMzMWZhIiwiaWF0IjoxNzk4NTIxNDIyLCJyb2xlIjoiaW52aXRlIiwic3ViIjoiMDFhMmMwM2ItMDIxMC03MWY5LWIxYzYtY2UxNDdiYzg1NDBhIiwiZXhwIjoxNzk4NjA3ODIyfQ.9Lr-EhZO07nglyJWegnE-WGIYG1-49hsYDQPInwvbFPKqv9w44chwTgzyql-dZUdyJ0JKegJAcOeyW31YxOpBA", "context": {"pin": null, "url": "http://127.193.60.200:7443", "token": "eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6YXBpIiwianRpIjoiMDFhMmMwM2ItMDI0Yi03MDcyLWEzYzctZmM5NDQxNTMzMWZhIiwiaWF0IjoxNzk4NTIxNDIyLCJyb2xlIjoiaW52aXRlIiwic3ViIjoiMDFhMmMwM2ItMDIxMC03MWY5LWIxYzYtY2UxNDdiYzg1NDBhIiwiZXhwIjoxNzk4NjA3ODIyfQ.9Lr-EhZO07nglyJWegnE-WGIYG1-49hsYDQPInwvbFPKqv9w44chwTgzyql-dZUdyJ0JKegJAcOeyW31YxOpBA", "version": 1}, "endpoint": "aidc", "expires_at": "2026-12-30T05:17:02Z"}', '2026-12-29 05:17:02.305211+00');
INSERT INTO public.idempotency_keys VALUES ('00000000-0000-0000-0000-000000000000', 'b568f352-94e5-48a1-ac27-753898bcb104', '\x5c71aab9324becce64516e81d7628aa2110900902f2cfecef2de2baa81f7b56d', '{"id": "01a2c03b-13ff-73ed-9ff3-c390673219b5", "name": "guest", "terms": {"dscps": [], "tariff": null, "weight": 1, "prefixes": [], "max_tasks": 25000, "quota_bps": null}, "token": "eyJ0eXAiOiJKV1QiLCJhbGciOiJFZERTQSIsImtpZCI6IjEifQ.eyJhdWQiOiJzcGFubGVhc2U6YXBpIiwianRpIjoiMDFhMmMwM2ItMTQwMy03NmI0LWE5NjItNWRkZmRhM2FmZjNlIiwiaWF0IjoxNzk4NTIxNDI2LCJyb2xlIjoidGVuYW50Iiwic3ViIjoiMDFhMmMwM2ItMTNmZi03M2VkLTlmZjMtYzM5MDY3MzIxOWI1In0.jRYGmYlNevhBGlHhGYPi7-k7FW0pt76bsbknN6U_CYe6mKMgw6LbJyniwZ-Ew1UnYAdyTTIyYSWGAhPC5RoOAg", "number": 2, "created_at": "2026-12-29T05:17:06.934712Z"}', '2026-12-29 05:17:06.934712+00');
INSERT INTO public.idempotency_keys VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', '7b59b9e7-deb9-412d-8d91-0e24e0f436c5', '\xf4245d99cef0ec33df36474e697f4f1d5f406c7c5506a4d746f8bc96579c860a', '{"id": "01a2c03b-1613-75e5-816e-fee33d663958", "name": "data@acme.example", "role": "member", "tenant": "acme", "created_at": "2026-12-29T05:17:07.462737Z", "has_password": false, "last_sign_in_at": null}', '2026-12-29 05:17:07.462737+00');
INSERT INTO public.idempotency_keys VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'fe62354e-603d-48d2-b43f-5161c587e063', '\xcdf1fec692ed1849d59ecc3c6e0416cd98a03ceeff416beb4e7a3da055cbc799', '{"id": "01a2c03b-16f2-7382-98f7-98f87d2d10c6", "host": "acme", "path": "/in", "site": "aidc", "guest": "guest", "endpoint": "aidc", "created_at": "2026-12-29T05:17:07.683085Z"}', '2026-12-29 05:17:07.683085+00');
INSERT INTO public.idempotency_keys VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', '93504160-0c9d-4a30-a586-4a15f5aa4569', '\x2a5a800d68115d75dc8fc15f6b8b5689853ec163ba6c89d50f54f82d6bbecaee', '"01a2c03b-19f0-75f4-9a70-443c704217b5"', '2026-12-29 05:17:08.477077+00');
INSERT INTO public.idempotency_keys VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', '73225eb0-b187-4ed7-bce6-3194039a30c7', '\xa53201719dc24419641e09acad46e83ad11317838323d08f52f98e43463e879c', '"01a2c03b-231c-795f-88cb-cc8348005cac"', '2026-12-29 05:17:10.812795+00');
INSERT INTO public.idempotency_keys VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'f0d7efd4-33fd-4541-9f85-0870f7a09691', '\x596b9fd5ba2d687a3acbc6b3853f739793d597fcf66881186109f35212811daa', '"01a2c03b-2532-7a04-9a7e-f45f4edf15aa"', '2026-12-29 05:17:11.331527+00');
INSERT INTO public.idempotency_keys VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', '4b528b1d-6ccd-4335-8db6-9d2b76573bc2', '\x7c82768b5f95215236a8c3ca2a006dbff2fe9273558e6f8066d3898fcbe9d176', '"01a2c03b-2e83-7176-9a38-a6a6f84020aa"', '2026-12-29 05:17:13.746915+00');
INSERT INTO public.inboxes VALUES ('01a2c03b-16f2-7382-98f7-98f87d2d10c6', '01a2c03b-0210-71f9-b1c6-ce147bc8540a', '01a2c03b-13ff-73ed-9ff3-c390673219b5', '/in', '2026-12-29 05:17:07.683085+00');
INSERT INTO public.meter_days VALUES ('01a2c03b-19f0-75f4-9a70-443c704217b5', '2026-12-29', 'EUR', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 1800, 1.620000000000);
INSERT INTO public.meter_days VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', '2026-12-29', 'EUR', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 15746, 14.171400000000);
INSERT INTO public.meter_spans VALUES ('01a2c03b-19f0-75f4-9a70-443c704217b5', 1, '2026-12-29 05:17:09.852+00', '2026-12-29 05:17:10.430798+00', '01a2c03b-19f0-75f4-9a70-443c704217b5', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 9900000, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-231c-795f-9856-6c0d309be684', 0, '2026-12-29 05:17:10.863+00', '2026-12-29 05:17:12.872594+00', '01a2c03b-231c-795f-88cb-cc8348005cac', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 1000000, 'EUR', 90000);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:31.476+00', '2026-12-29 05:17:31.817+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 100000, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 0, '2026-12-29 05:17:31.817+00', '2026-12-29 05:17:32.57922+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 97058, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:31.817+00', '2026-12-29 05:17:32.579+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 2942, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:32.579+00', '2026-12-29 05:17:32.944+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 100000, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 0, '2026-12-29 05:17:32.944+00', '2026-12-29 05:17:33.548375+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 97058, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:32.944+00', '2026-12-29 05:17:33.548+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 2942, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:33.548+00', '2026-12-29 05:17:33.924+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 100000, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 0, '2026-12-29 05:17:33.924+00', '2026-12-29 05:17:35.424297+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 97058, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:33.924+00', '2026-12-29 05:17:35.424+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 2942, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:35.424+00', '2026-12-29 05:17:35.78+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 100000, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 0, '2026-12-29 05:17:35.78+00', '2026-12-29 05:17:36.321198+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 97058, '', 0);
INSERT INTO public.meter_spans VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', 1, '2026-12-29 05:17:35.78+00', '2026-12-29 05:17:36.321198+00', '01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', '{aidc,hq}', 2942, '', 0);
INSERT INTO public.planner VALUES (true, 1798521417, 5, 105, '2026-12-29 05:17:40.174679+00', '{"links": [{"name": "line", "shared": false, "between": ["hq", "aidc"], "delay_us": 2000, "addresses": null, "controller": null, "risk_groups": [], "capacity_bps": 10000000, "base_rate_bps": null}], "sites": [{"name": "hq"}, {"name": "metro"}, {"name": "aidc"}]}');
INSERT INTO public.samples VALUES ('01a2c03b-19f0-75f4-9a70-443c704217b5', '2026-12-29 05:17:09+00', '{"at": "2026-12-29T05:17:09.852413643Z", "paths": [{"links": ["line"], "state": "connecting", "rate_bps": 0, "granted_bps": 9900000, "allocation_id": "01a2c03b-19f0-75f4-a675-ecbdd0cb1f21"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-19f0-75f4-9a70-443c704217b5', '2026-12-29 05:17:10+00', '{"at": "2026-12-29T05:17:10.430798464Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 0, "granted_bps": 0, "allocation_id": "01a2c03b-19f0-75f4-a675-ecbdd0cb1f21"}], "delivered_bytes": 1800}');
INSERT INTO public.samples VALUES ('01a2c03b-231c-795f-88cb-cc8348005cac', '2026-12-29 05:17:10+00', '{"at": "2026-12-29T05:17:10.863311538Z", "paths": [{"links": ["line"], "state": "connecting", "rate_bps": 0, "granted_bps": 1000000, "allocation_id": "01a2c03b-231c-795f-9091-ce62a6d122f9"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-231c-795f-88cb-cc8348005cac', '2026-12-29 05:17:11+00', '{"at": "2026-12-29T05:17:11.635794911Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 1350160, "granted_bps": 1000000, "allocation_id": "01a2c03b-231c-795f-9091-ce62a6d122f9"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-231c-795f-88cb-cc8348005cac', '2026-12-29 05:17:12+00', '{"at": "2026-12-29T05:17:12.872594454Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 0, "granted_bps": 1000000, "allocation_id": "01a2c03b-231c-795f-9091-ce62a6d122f9"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', '2026-12-29 05:17:31+00', '{"at": "2026-12-29T05:17:31.817449514Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 0, "granted_bps": 100000, "allocation_id": "01a2c03b-2e83-7176-886b-ef3b1de749cb"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', '2026-12-29 05:17:33+00', '{"at": "2026-12-29T05:17:33.924287580Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 651594, "granted_bps": 100000, "allocation_id": "01a2c03b-2e83-7176-886b-ef3b1de749cb"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', '2026-12-29 05:17:34+00', '{"at": "2026-12-29T05:17:34.525361900Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 630031, "granted_bps": 100000, "allocation_id": "01a2c03b-2e83-7176-886b-ef3b1de749cb"}], "delivered_bytes": 0}');
INSERT INTO public.samples VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', '2026-12-29 05:17:35+00', '{"at": "2026-12-29T05:17:35.008141469Z", "paths": [{"links": ["line"], "state": "up", "rate_bps": 0, "granted_bps": 100000, "allocation_id": "01a2c03b-2e83-7176-886b-ef3b1de749cb"}], "delivered_bytes": 7854}');
INSERT INTO public.signing_keys VALUES ('1', '\x3051020101300506032b657004220420a3b7b6a033b1c909aeadf1d07aff89d188953fe7b5fbab1f17eda94d23567d2f812100b16182bc545c86458221b99ba8e717d403f10daabf497f698ccbc882280324a0', '2026-12-29 05:16:55.526456+00');
INSERT INTO public.tariffs VALUES ('default', '{"per_tb": "900000000", "currency": "EUR", "per_gbps_hour": "90000", "per_deadline_gbps": "0"}');
INSERT INTO public.tasks VALUES ('01a2c03b-1845-7ca3-ac7f-d02bebac3d88', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'schedule', 'paused', false, true, 1, 2, '{"schedule":{"id":"01a2c03b-1845-7ca3-ac7f-d02bebac3d88","tenant":{"id":"01a2c03a-f374-7639-95bc-20b4ba2e16bc","name":"acme","number":1},"by_operator":false,"created_at":"2026-12-29T05:17:08.037808969Z","ends":[{"endpoint":"01a2c03a-f54f-7090-8c6b-53f3226983f6","name":"hq","site":"hq"},{"endpoint":"01a2c03b-0210-71f9-b1c6-ce147bc8540a","name":"aidc","site":"aidc"}],"paths":["/data","/nightly"],"recurrence":{"cron":"30 2 1 1 *","zone":"Europe/Berlin"},"within_s":null,"max_rate":null,"options":{"compare":"size_and_time","overwrite":"always","filters":[],"files_from":null,"min_age_s":null,"delete":false,"max_delete":null,"allow_empty_source":false,"atomic":false,"max_pairs":null},"file_list":null,"state":"paused","next_run":null,"last_run":null}}');
INSERT INTO public.tasks VALUES ('01a2c03b-19f0-75f4-9a70-443c704217b5', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'transfer', 'succeeded', false, false, 1, 9, '{"task":{"id":"01a2c03b-19f0-75f4-9a70-443c704217b5","tenant":{"id":"01a2c03a-f374-7639-95bc-20b4ba2e16bc","name":"acme","number":1},"by_operator":false,"created_at":"2026-12-29T05:17:08.464381190Z","source":{"endpoint":"01a2c03a-f54f-7090-8c6b-53f3226983f6","name":"hq","site":"hq"},"destination":{"endpoint":"01a2c03b-0210-71f9-b1c6-ce147bc8540a","name":"aidc","site":"aidc"},"kind":{"type":"transfer","from":"/data/00","to":"/one","start":null,"schedule":null,"deadline":"2026-12-29T06:17:08.464381190Z","max_rate":null,"stated_bytes":null,"dry_run":false},"status":{"state":"succeeded","finished_at":"2026-12-29T05:17:10.423260973Z","held_back":false,"risk":null,"estimate":null,"late":false,"quote":{"guaranteed_finish":"2026-12-29T06:11:40.861Z","earliest_finish":"2026-12-29T05:17:10.162Z","peak_rate_bps":80000,"profile":[{"start":"2026-12-29T06:11:40.051Z","end":"2026-12-29T06:11:40.861Z","rate_bps":80000}],"price":{"amount":"1.62","currency":"EUR","tariff":"default"},"assumptions":["endpoint hq is assumed to manage 10 Gbit/s and 2000 files/s","endpoint aidc is assumed to manage 10 Gbit/s and 2000 files/s"]},"refusal":null,"error":null,"grant_refusal":null,"waiting_for":null,"unattended":false,"first_scan":{"found":1,"needed_bytes":1800},"scanned":true,"tally":{"files":{"found":1,"copied":1,"unchanged":0,"skipped":0,"failed":0},"listed":1,"needed_files":1,"needed_bytes":1800,"received_bytes":1800,"discarded_bytes":0,"space_bytes":[1800,66991120384],"to_delete":0,"deleted":0,"problems":[],"listing_digest":"af1349b9f5f9a1a6a0404dea36dcc949","blocked":null},"remaining":[0,0],"carried":[0,0],"rate":0,"rate_sample":["2026-12-29T05:17:10.363193Z",1800],"limited_by":null,"longest_stall_us":0,"rebooked_at":null,"slow_since":"2026-12-29T05:17:10.222966664Z","ceiling":null,"short_since":null,"busy_until":null,"met":false},"booking":[{"start":1798524700051,"end":1798524700861,"rates":[["01a2c03b-19f0-75f4-a675-ecbdd0cb1f21",80000]]}],"allocations":[{"id":"01a2c03b-19f0-75f4-a675-ecbdd0cb1f21","route":{"hops":["hq","line","aidc"],"rtt_us":4000,"controllers":[],"enforced_by":"agents","control_rate":100000},"steering":{"source_address":"127.193.60.1","source_port":4442,"destination_address":"127.193.60.2","destination_port":4460,"dscp":0},"retired":false,"granted":0,"lingering":null,"provisions":{},"needs_probe":false,"down_since":null,"health":{"state":"up","rate_bps":22703,"usable_bps":null,"rtt_us":12468,"loss":0.0,"mtu_bytes":9000,"lanes":2,"dialled":true,"sent_packets":57,"lost_packets":0,"transport":"quic","transport_note":"at 127.193.60.1 there is no RDMA device, or libibverbs is not installed","rdma":null},"dialled_back":true,"delivered":[0,1943]}],"pairing":{"grant_id":"b3e89c5c-fa6a-4f1c-b729-70b99c6babac","attempt":1,"attempt_began":"2026-12-29T05:17:08.464381190Z","interruptions":0,"members":[{"party":{"agent":"01a2c03a-fd53-73e4-a2cb-553fc1cf93f2","key":"sha256//29AoUBbm/qLaT3v/JPCR2u4afDPefkIjLMgpMVxG5yo="},"hello":{"protocol":1,"release":"0.1.0","boot_id":"f9634115-5fa4-4aee-94b3-a5503ef542fd","addresses":["127.193.60.1"],"first_port":4433,"last_port":4464,"has_root":true,"read_only":false,"receive_buffer_bytes":33554432,"send_buffer_bytes":33554432,"rdma":{"unavailable":"there is no RDMA device, or libibverbs is not installed","ports":[],"lockable_bytes":null,"required":false},"allowed_nets":["127.0.0.0/8"],"cannot_route":null}},{"party":{"agent":"01a2c03b-0892-70d3-a59a-0b19e43cb2e3","key":"sha256//8vRxljldNg+h8sZhutmvJYScAcsbJERzAPU6dK9G+Go="},"hello":{"protocol":1,"release":"0.1.0","boot_id":"9c9f999d-e195-4aea-966e-141eb34dc81e","addresses":["127.193.60.2"],"first_port":4433,"last_port":4464,"has_root":true,"read_only":false,"receive_buffer_bytes":33554432,"send_buffer_bytes":33554432,"rdma":{"unavailable":"there is no RDMA device, or libibverbs is not installed","ports":[],"lockable_bytes":null,"required":false},"allowed_nets":["127.0.0.0/8"],"cannot_route":null}}],"issued":null,"busy_ports":[]},"meter":{"price":{"amount":"900000000","currency":"EUR"},"delivered":1800},"settings_revision":5,"sequence":2}}');
INSERT INTO public.tasks VALUES ('01a2c03b-231c-795f-88cb-cc8348005cac', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'reservation', 'succeeded', false, false, 1, 21, '{"reservation":{"id":"01a2c03b-231c-795f-88cb-cc8348005cac","tenant":{"id":"01a2c03a-f374-7639-95bc-20b4ba2e16bc","name":"acme","number":1},"created_at":"2026-12-29T05:17:10.812599796Z","endpoints":["hq","aidc"],"terms":{"rate":1000000,"burst":null,"start":"2026-12-29T05:17:10.812Z","end":"2026-12-29T06:17:10.812Z","max_rtt_us":null,"protect":false,"prefixes":null,"dscp":null},"prefixes":{},"purpose":null,"dry_run":false,"state":"succeeded","finished_at":"2026-12-29T05:17:12.872437691Z","price":{"amount":"90.00","currency":"EUR","tariff":"default"},"refusal":null,"legs":[{"id":"01a2c03b-231c-795f-9856-6c0d309be684","tenant":{"id":"01a2c03a-f374-7639-95bc-20b4ba2e16bc","name":"acme","number":1},"by_operator":false,"created_at":"2026-12-29T05:17:10.812599796Z","source":{"endpoint":"01a2c03a-f54f-7090-8c6b-53f3226983f6","name":"hq","site":"hq"},"destination":{"endpoint":"01a2c03b-0210-71f9-b1c6-ce147bc8540a","name":"aidc","site":"aidc"},"kind":{"type":"leg","rate":1000000,"burst":null,"start":"2026-12-29T05:17:10.812Z","end":"2026-12-29T06:17:10.812Z","max_rtt_us":null,"protect":false,"prefixes":null,"dscp":null},"status":{"state":"cancelled","finished_at":"2026-12-29T05:17:12.872437691Z","held_back":false,"risk":null,"estimate":null,"late":false,"quote":null,"refusal":null,"error":null,"grant_refusal":null,"waiting_for":null,"unattended":false,"first_scan":null,"scanned":false,"remaining":null,"carried":[0,0],"rate":0,"rate_sample":null,"limited_by":null,"longest_stall_us":0,"rebooked_at":null,"slow_since":null,"ceiling":null,"short_since":null,"busy_until":null,"met":true,"duties":[[{"service":"01a2c03b-2532-7a04-9a7e-f45f4edf15aa","error":null,"connections":0,"trouble":null}],[{"service":"01a2c03b-2532-7a04-9a7e-f45f4edf15aa","error":null,"connections":0,"trouble":null}]]},"booking":[{"start":1798521430812,"end":1798525030812,"rates":[["01a2c03b-231c-795f-9091-ce62a6d122f9",1000000]]}],"allocations":[{"id":"01a2c03b-231c-795f-9091-ce62a6d122f9","route":{"hops":["hq","line","aidc"],"rtt_us":4000,"controllers":[],"enforced_by":"agents","control_rate":100000},"steering":{"source_address":"127.193.60.1","source_port":4435,"destination_address":"127.193.60.2","destination_port":4433,"dscp":0},"retired":false,"granted":0,"lingering":null,"provisions":{},"needs_probe":false,"down_since":null,"health":{"state":"up","rate_bps":8852,"usable_bps":null,"rtt_us":20226,"loss":0.0,"mtu_bytes":9000,"lanes":2,"dialled":true,"sent_packets":66,"lost_packets":0,"transport":"quic","transport_note":"at 127.193.60.1 there is no RDMA device, or libibverbs is not installed","rdma":null},"dialled_back":true,"delivered":[0,0]}],"pairing":{"grant_id":"a5519b08-ba30-4829-8e34-db002b178238","attempt":1,"attempt_began":"2026-12-29T05:17:10.862587793Z","interruptions":0,"members":[{"party":{"agent":"01a2c03a-fd53-73e4-a2cb-553fc1cf93f2","key":"sha256//29AoUBbm/qLaT3v/JPCR2u4afDPefkIjLMgpMVxG5yo="},"hello":{"protocol":1,"release":"0.1.0","boot_id":"f9634115-5fa4-4aee-94b3-a5503ef542fd","addresses":["127.193.60.1"],"first_port":4433,"last_port":4464,"has_root":true,"read_only":false,"receive_buffer_bytes":33554432,"send_buffer_bytes":33554432,"rdma":{"unavailable":"there is no RDMA device, or libibverbs is not installed","ports":[],"lockable_bytes":null,"required":false},"allowed_nets":["127.0.0.0/8"],"cannot_route":null}},{"party":{"agent":"01a2c03b-0892-70d3-a59a-0b19e43cb2e3","key":"sha256//8vRxljldNg+h8sZhutmvJYScAcsbJERzAPU6dK9G+Go="},"hello":{"protocol":1,"release":"0.1.0","boot_id":"9c9f999d-e195-4aea-966e-141eb34dc81e","addresses":["127.193.60.2"],"first_port":4433,"last_port":4464,"has_root":true,"read_only":false,"receive_buffer_bytes":33554432,"send_buffer_bytes":33554432,"rdma":{"unavailable":"there is no RDMA device, or libibverbs is not installed","ports":[],"lockable_bytes":null,"required":false},"allowed_nets":["127.0.0.0/8"],"cannot_route":null}}],"issued":null,"busy_ports":[]},"meter":{"price":{"amount":"90000","currency":"EUR"}},"settings_revision":5,"sequence":2}],"services":[{"id":"01a2c03b-2532-7a04-9a7e-f45f4edf15aa","created_at":"2026-12-29T05:17:11.494955212Z","by_operator":false,"terms":{"forward":{"listen":{"endpoint":"hq","address":"127.193.60.1:7100"},"to":{"endpoint":"aidc","address":"127.193.60.2:7101"}}},"state":"closed","has_worked":true,"connections":0,"notice":null,"error":null}],"warned_of":"2026-12-29T05:17:12.872437691Z"}}');
INSERT INTO public.tasks VALUES ('01a2c03b-2e83-7176-9a38-a6a6f84020aa', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'transfer', 'paused', false, true, 1, 105, '{"task":{"id":"01a2c03b-2e83-7176-9a38-a6a6f84020aa","tenant":{"id":"01a2c03a-f374-7639-95bc-20b4ba2e16bc","name":"acme","number":1},"by_operator":false,"created_at":"2026-12-29T05:17:13.731093538Z","source":{"endpoint":"01a2c03a-f54f-7090-8c6b-53f3226983f6","name":"hq","site":"hq"},"destination":{"endpoint":"01a2c03b-0210-71f9-b1c6-ce147bc8540a","name":"aidc","site":"aidc"},"kind":{"type":"transfer","from":"/data","to":"/data","start":null,"schedule":null,"deadline":null,"max_rate":100000,"stated_bytes":null,"dry_run":false},"status":{"state":"paused","finished_at":null,"held_back":true,"risk":null,"estimate":null,"late":false,"quote":{"guaranteed_finish":"2026-12-29T05:17:35.570Z","earliest_finish":"2026-12-29T05:17:35.449Z","peak_rate_bps":97058,"profile":[{"start":"2026-12-29T05:17:31.476Z","end":"2026-12-29T05:17:35.570Z","rate_bps":97058}],"price":{"amount":"38.88","currency":"EUR","tariff":"default"},"assumptions":["endpoint hq is assumed to manage 10 Gbit/s and 2000 files/s","endpoint aidc is assumed to manage 10 Gbit/s and 2000 files/s"]},"refusal":null,"error":null,"grant_refusal":null,"waiting_for":null,"unattended":false,"first_scan":{"found":24,"needed_bytes":43200},"scanned":true,"tally":{"files":{"found":24,"copied":8,"unchanged":0,"skipped":0,"failed":0},"listed":24,"needed_files":24,"needed_bytes":43200,"received_bytes":15746,"discarded_bytes":0,"space_bytes":[43200,66940870656],"to_delete":0,"deleted":0,"problems":[],"listing_digest":"af1349b9f5f9a1a6a0404dea36dcc949","blocked":null},"remaining":[27454,16],"carried":[0,0],"rate":0,"rate_sample":["2026-12-29T05:17:40.104769Z",15746],"limited_by":"grant","longest_stall_us":0,"rebooked_at":"2026-12-29T05:17:36.319797586Z","slow_since":null,"ceiling":null,"short_since":null,"busy_until":null,"met":false},"booking":[],"allocations":[{"id":"01a2c03b-2e83-7176-886b-ef3b1de749cb","route":{"hops":["hq","line","aidc"],"rtt_us":4000,"controllers":[],"enforced_by":"agents","control_rate":100000},"steering":{"source_address":"127.193.60.1","source_port":4462,"destination_address":"127.193.60.2","destination_port":4461,"dscp":0},"retired":false,"granted":0,"lingering":null,"provisions":{},"needs_probe":false,"down_since":null,"health":{"state":"up","rate_bps":0,"usable_bps":null,"rtt_us":17097,"loss":0.0,"mtu_bytes":9000,"lanes":5,"dialled":true,"sent_packets":196,"lost_packets":2,"transport":"quic","transport_note":"at 127.193.60.1 there is no RDMA device, or libibverbs is not installed","rdma":null},"dialled_back":true,"delivered":[0,16985]}],"pairing":{"grant_id":"26658186-ad88-42c4-9ca3-3c10e105c7a8","attempt":1,"attempt_began":"2026-12-29T05:17:13.731093538Z","interruptions":0,"members":[{"party":{"agent":"01a2c03a-fd53-73e4-a2cb-553fc1cf93f2","key":"sha256//29AoUBbm/qLaT3v/JPCR2u4afDPefkIjLMgpMVxG5yo="},"hello":{"protocol":1,"release":"0.1.0","boot_id":"f9634115-5fa4-4aee-94b3-a5503ef542fd","addresses":["127.193.60.1"],"first_port":4433,"last_port":4464,"has_root":true,"read_only":false,"receive_buffer_bytes":33554432,"send_buffer_bytes":33554432,"rdma":{"unavailable":"there is no RDMA device, or libibverbs is not installed","ports":[],"lockable_bytes":null,"required":false},"allowed_nets":["127.0.0.0/8"],"cannot_route":null}},{"party":{"agent":"01a2c03b-0892-70d3-a59a-0b19e43cb2e3","key":"sha256//8vRxljldNg+h8sZhutmvJYScAcsbJERzAPU6dK9G+Go="},"hello":{"protocol":1,"release":"0.1.0","boot_id":"9c9f999d-e195-4aea-966e-141eb34dc81e","addresses":["127.193.60.2"],"first_port":4433,"last_port":4464,"has_root":true,"read_only":false,"receive_buffer_bytes":33554432,"send_buffer_bytes":33554432,"rdma":{"unavailable":"there is no RDMA device, or libibverbs is not installed","ports":[],"lockable_bytes":null,"required":false},"allowed_nets":["127.0.0.0/8"],"cannot_route":null}}],"issued":{"aud":"spanlease:grant:1","exp":1798522356,"id":"26658186-ad88-42c4-9ca3-3c10e105c7a8","task":"01a2c03b-2e83-7176-9a38-a6a6f84020aa","attempt":1,"epoch":1798521417,"sequence":11,"source":{"agent":"01a2c03a-fd53-73e4-a2cb-553fc1cf93f2","key":"sha256//29AoUBbm/qLaT3v/JPCR2u4afDPefkIjLMgpMVxG5yo="},"destination":{"agent":"01a2c03b-0892-70d3-a59a-0b19e43cb2e3","key":"sha256//8vRxljldNg+h8sZhutmvJYScAcsbJERzAPU6dK9G+Go="},"work":{"kind":"copy","from":"/data","to":"/data","admitted":true,"terms":{"options":{"compare":"size_and_time","overwrite":"always","filters":[],"files_from":null,"min_age_s":null,"delete":false,"max_delete":null,"allow_empty_source":false,"atomic":false,"max_pairs":null},"dry_run":false,"verify":false,"file_list":null,"began_at":"2026-12-29T05:17:13.731093538Z","pair":0,"other_pairs":0,"found_before":24,"all_stored":null,"guest":false}},"max_rate_bps":100000,"spare_until":"2026-12-29T05:18:36.319797586Z","paths":[{"allocation":"01a2c03b-2e83-7176-886b-ef3b1de749cb","links":["line"],"steering":{"source_address":"127.193.60.1","source_port":4462,"destination_address":"127.193.60.2","destination_port":4461,"dscp":0},"rtt_us":4000,"shared":false,"allocated":false,"forward_bps":64000,"reverse_bps":64000,"guaranteed_bps":0,"guaranteed_until":"1970-01-01T00:00:00Z","symmetric":false,"controlled":false,"backup":false}]},"busy_ports":[]},"meter":{"price":{"amount":"900000000","currency":"EUR"},"delivered":15746},"settings_revision":5,"sequence":11}}');
INSERT INTO public.tenants OVERRIDING SYSTEM VALUE VALUES ('01a2c03b-13ff-73ed-9ff3-c390673219b5', 'guest', 2, '{}', '2026-12-29 05:17:06.934712+00', '{}');
INSERT INTO public.tenants OVERRIDING SYSTEM VALUE VALUES ('01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'acme', 1, '{"dscps": [], "tariff": null, "weight": 3, "prefixes": [], "max_tasks": 25000, "quota_bps": null}', '2026-12-29 05:16:58.602562+00', '{"sites": ["hq", "aidc"], "tenants": null}');
INSERT INTO public.tokens VALUES ('01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 'operator', NULL, NULL, NULL, '2026-12-29 05:16:55.670407+00', NULL, 'api', 'admin.context', 'admin', NULL, NULL, NULL, 1, NULL, '2026-12-29 05:16:57.239897+00');
INSERT INTO public.tokens VALUES ('01a2c03a-f38e-71fb-9e81-8a08fc5e6b73', 'tenant', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', NULL, NULL, '2026-12-29 05:16:58.602562+00', NULL, 'api', 'context', 'admin', NULL, NULL, NULL, 1, NULL, '2026-12-29 05:16:59.603974+00');
INSERT INTO public.tokens VALUES ('01a2c03a-f570-7048-913d-8c2801035649', 'invite', NULL, '01a2c03a-f54f-7090-8c6b-53f3226983f6', '01a2c03a-fd53-73e4-a2cb-553fc1cf93f2', '2026-12-29 05:16:59.047296+00', '2026-12-30 05:16:59+00', 'api', 'invite', 'admin', NULL, NULL, '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 1, NULL, NULL);
INSERT INTO public.tokens VALUES ('01a2c03a-fdbb-7122-8d6b-597da2e813b3', 'agent', NULL, NULL, '01a2c03a-fd53-73e4-a2cb-553fc1cf93f2', '2026-12-29 05:17:01.102494+00', NULL, 'api', 'context', 'admin', NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO public.tokens VALUES ('01a2c03b-024b-7072-a3c7-fc94415331fa', 'invite', NULL, '01a2c03b-0210-71f9-b1c6-ce147bc8540a', '01a2c03b-0892-70d3-a59a-0b19e43cb2e3', '2026-12-29 05:17:02.305211+00', '2026-12-30 05:17:02+00', 'api', 'invite', 'admin', NULL, NULL, '01a2c03a-e7bc-73fd-b12f-8a48a5f54d48', 1, NULL, NULL);
INSERT INTO public.tokens VALUES ('01a2c03b-08bb-7711-b9e9-756d2dc6d6f3', 'agent', NULL, NULL, '01a2c03b-0892-70d3-a59a-0b19e43cb2e3', '2026-12-29 05:17:03.971371+00', NULL, 'api', 'context', 'admin', NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO public.tokens VALUES ('01a2c03b-1403-76b4-a962-5ddfda3aff3e', 'tenant', '01a2c03b-13ff-73ed-9ff3-c390673219b5', NULL, NULL, '2026-12-29 05:17:06.934712+00', NULL, 'api', 'context', 'admin', NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO public.users VALUES ('01a2c03b-1613-75e5-816e-fee33d663958', '01a2c03a-f374-7639-95bc-20b4ba2e16bc', 'data@acme.example', 'member', NULL, NULL, '2026-12-29 05:17:07.462737+00', NULL);
INSERT INTO public.webhook_cursor VALUES (true, 26);
SELECT pg_catalog.setval('public.events_id_seq', 26, true);
SELECT pg_catalog.setval('public.tenants_number_seq', 2, true);
ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT agents_key_key UNIQUE (key);
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT agents_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.audit_entries
    ADD CONSTRAINT audit_entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.audit_outcomes
    ADD CONSTRAINT audit_outcomes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.blind_spots
    ADD CONSTRAINT blind_spots_pkey PRIMARY KEY (began_at);
ALTER TABLE ONLY public.controllers
    ADD CONSTRAINT controllers_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.endpoints
    ADD CONSTRAINT endpoints_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.endpoints
    ADD CONSTRAINT endpoints_tenant_id_name_key UNIQUE (tenant_id, name);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.file_lists
    ADD CONSTRAINT file_lists_pkey PRIMARY KEY (task_id);
ALTER TABLE ONLY public.grant_holders
    ADD CONSTRAINT grant_holders_pkey PRIMARY KEY (agent_id, grant_id);
ALTER TABLE ONLY public.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (owner, key);
ALTER TABLE ONLY public.inboxes
    ADD CONSTRAINT inboxes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.link_conditions
    ADD CONSTRAINT link_conditions_pkey PRIMARY KEY (link);
ALTER TABLE ONLY public.meter_days
    ADD CONSTRAINT meter_days_pkey PRIMARY KEY (task_id, day, currency);
ALTER TABLE ONLY public.meter_spans
    ADD CONSTRAINT meter_spans_pkey PRIMARY KEY (part_id, layer, began_at);
ALTER TABLE ONLY public.oidc_flows
    ADD CONSTRAINT oidc_flows_pkey PRIMARY KEY (state);
ALTER TABLE ONLY public.oidc_provider
    ADD CONSTRAINT oidc_provider_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY public.planner
    ADD CONSTRAINT planner_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY public.questions
    ADD CONSTRAINT questions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.samples
    ADD CONSTRAINT samples_pkey PRIMARY KEY (task_id, slot);
ALTER TABLE ONLY public.sign_in_counts
    ADD CONSTRAINT sign_in_counts_pkey PRIMARY KEY (subject);
ALTER TABLE ONLY public.signing_keys
    ADD CONSTRAINT signing_keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tariffs
    ADD CONSTRAINT tariffs_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tenants
    ADD CONSTRAINT tenants_name_key UNIQUE (name);
ALTER TABLE ONLY public.tenants
    ADD CONSTRAINT tenants_number_key UNIQUE (number);
ALTER TABLE ONLY public.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_code_digest_key UNIQUE (code_digest);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.webhook_cursor
    ADD CONSTRAINT webhook_cursor_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY public.webhooks
    ADD CONSTRAINT webhooks_pkey PRIMARY KEY (id);
CREATE INDEX agents_endpoint_id_idx ON public.agents USING btree (endpoint_id);
CREATE INDEX audit_entries_tenant_id_id_idx ON public.audit_entries USING btree (tenant_id, id);
CREATE INDEX deliveries_next_attempt_at_idx ON public.deliveries USING btree (next_attempt_at) WHERE (next_attempt_at IS NOT NULL);
CREATE INDEX deliveries_webhook_id_id_idx ON public.deliveries USING btree (webhook_id, id);
CREATE INDEX events_task_id_id_idx ON public.events USING btree (task_id, id);
CREATE INDEX grant_holders_task_id_idx ON public.grant_holders USING btree (task_id);
CREATE INDEX idempotency_keys_created_at_idx ON public.idempotency_keys USING btree (created_at);
CREATE INDEX inboxes_endpoint_id_idx ON public.inboxes USING btree (endpoint_id);
CREATE INDEX inboxes_guest_id_idx ON public.inboxes USING btree (guest_id);
CREATE INDEX meter_days_tenant_id_day_idx ON public.meter_days USING btree (tenant_id, day);
CREATE INDEX meter_spans_tenant_id_ended_at_idx ON public.meter_spans USING btree (tenant_id, ended_at);
CREATE INDEX questions_agent_id_idx ON public.questions USING btree (agent_id);
CREATE INDEX samples_slot_idx ON public.samples USING btree (slot);
CREATE INDEX tasks_id_idx ON public.tasks USING btree (id) WHERE live;
CREATE INDEX tasks_revision_idx ON public.tasks USING btree (revision);
CREATE INDEX tasks_tenant_id_id_idx ON public.tasks USING btree (tenant_id, id);
CREATE INDEX tokens_agent_id_idx ON public.tokens USING btree (agent_id);
CREATE INDEX tokens_parent_id_idx ON public.tokens USING btree (parent_id);
CREATE INDEX tokens_tenant_id_idx ON public.tokens USING btree (tenant_id);
CREATE INDEX tokens_user_id_idx ON public.tokens USING btree (user_id);
CREATE UNIQUE INDEX users_name_coalesce_idx ON public.users USING btree (name, COALESCE((tenant_id)::text, ''::text));
CREATE INDEX webhooks_tenant_id_idx ON public.webhooks USING btree (tenant_id);
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.audit_entries FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.audit_outcomes FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT agents_endpoint_id_fkey FOREIGN KEY (endpoint_id) REFERENCES public.endpoints(id);
ALTER TABLE ONLY public.audit_entries
    ADD CONSTRAINT audit_entries_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id);
ALTER TABLE ONLY public.audit_outcomes
    ADD CONSTRAINT audit_outcomes_id_fkey FOREIGN KEY (id) REFERENCES public.audit_entries(id);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_webhook_id_fkey FOREIGN KEY (webhook_id) REFERENCES public.webhooks(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.endpoints
    ADD CONSTRAINT endpoints_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.file_lists
    ADD CONSTRAINT file_lists_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id) ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE ONLY public.grant_holders
    ADD CONSTRAINT grant_holders_agent_id_fkey FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.grant_holders
    ADD CONSTRAINT grant_holders_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.inboxes
    ADD CONSTRAINT inboxes_endpoint_id_fkey FOREIGN KEY (endpoint_id) REFERENCES public.endpoints(id);
ALTER TABLE ONLY public.inboxes
    ADD CONSTRAINT inboxes_guest_id_fkey FOREIGN KEY (guest_id) REFERENCES public.tenants(id);
ALTER TABLE ONLY public.meter_days
    ADD CONSTRAINT meter_days_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id);
ALTER TABLE ONLY public.meter_spans
    ADD CONSTRAINT meter_spans_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id);
ALTER TABLE ONLY public.samples
    ADD CONSTRAINT samples_task_id_fkey FOREIGN KEY (task_id) REFERENCES public.tasks(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_agent_id_fkey FOREIGN KEY (agent_id) REFERENCES public.agents(id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_endpoint_id_fkey FOREIGN KEY (endpoint_id) REFERENCES public.endpoints(id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_parent_id_fkey FOREIGN KEY (parent_id) REFERENCES public.tokens(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id);
ALTER TABLE ONLY public.webhooks
    ADD CONSTRAINT webhooks_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id);
