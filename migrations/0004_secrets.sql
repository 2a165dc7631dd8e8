-- Secrets are sealed under a key that is not in the database, so SQL cannot move them. The broker that ran this seals
-- each `plain_` column and drops it, in the transaction that records the key's fingerprint.
ALTER TABLE planner
    -- Tells the right key from another. Null until a broker has brought one.
    ADD secrets_key_fingerprint bytea,
    -- The database's files may still hold what the `plain_` columns held.
    ADD plaintext_lingers boolean NOT NULL DEFAULT false;

ALTER TABLE signing_keys RENAME pkcs8 TO plain_private_key;
ALTER TABLE signing_keys
    -- Null once discarded. The key then only verifies.
    ADD sealed_private_key bytea,
    -- Ed25519, in base64url.
    ADD public_key text;

ALTER TABLE controllers RENAME secret TO plain_secret;
ALTER TABLE controllers RENAME credentials TO plain_credentials;
ALTER TABLE controllers
    -- Null once discarded, until the controller is registered again.
    ADD sealed_secret bytea,
    ADD sealed_credentials bytea;

ALTER TABLE oidc_provider RENAME client_secret TO plain_client_secret;
ALTER TABLE oidc_provider ADD sealed_client_secret bytea;

-- Many receivers take a token in the URL.
ALTER TABLE webhooks RENAME url TO plain_url;
ALTER TABLE webhooks RENAME secret TO plain_secret;
ALTER TABLE webhooks ADD sealed_url bytea, ADD sealed_secret bytea;

ALTER TABLE idempotency_keys RENAME response TO plain_response;
ALTER TABLE idempotency_keys ADD sealed_response bytea;

-- These last for minutes. A subject of `sign_in_counts` is now a keyed digest, since people type passwords as names.
TRUNCATE oidc_flows, sign_in_counts;
ALTER TABLE oidc_flows DROP verifier, ADD sealed_verifier bytea NOT NULL;
