-- The paths that a transfer or schedule was submitted with. They are too many for its record, or for a grant.
CREATE TABLE file_lists (
    task_id uuid PRIMARY KEY REFERENCES tasks ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    -- A JSON array.
    paths text NOT NULL
);

-- Carries a user's request to whichever broker an agent is connected to, and the answer back. A row lasts for one
-- request. Answers hold file names, which this way reach no log or replica.
CREATE UNLOGGED TABLE questions (
    id uuid PRIMARY KEY,
    agent_id uuid NOT NULL,
    question text NOT NULL,
    asked_at timestamptz NOT NULL DEFAULT now(),
    sent boolean NOT NULL DEFAULT false,
    answer text
);
CREATE INDEX ON questions (agent_id);
