ALTER TABLE controllers
    DROP CONSTRAINT controllers_driver_check,
    ADD CHECK (driver IN ('webhook', 'restconf', 'nsi', 'fabric')),
    -- For NSI and Fabric: the tiers, the minimum period, and how the driver finds its circuits.
    ADD carrier jsonb;

-- A carrier's circuit for one link. It stays after the link has gone, until nothing is ordered or booked.
CREATE TABLE circuits (
    controller text NOT NULL REFERENCES controllers ON DELETE CASCADE,
    link text NOT NULL,
    -- In JSON: the orders, and what the carrier has confirmed and refused.
    record text NOT NULL,
    PRIMARY KEY (controller, link)
);
