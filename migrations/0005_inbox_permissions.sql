-- No host has agreed to its files being replaced or deleted, so the inboxes that exist get the least.
ALTER TABLE inboxes ADD allow text NOT NULL DEFAULT 'add' CHECK (allow IN ('add', 'replace', 'delete'));
