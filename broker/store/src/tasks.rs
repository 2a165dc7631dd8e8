//! The records of transfers, reservations, schedules and checkups, and their events. A record is opaque text here.

use spanlease_api_types::{event::Event, state::State, task::TaskKind};
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, PageRange, Result, Store, notifications};

pub struct RecordRow {
    pub id: Uuid,
    /// The version of the record's layout.
    pub format: i32,
    pub record: String,
}

/// A record to be inserted or replaced, with what lists select it by.
pub struct RecordUpdate<'a> {
    pub id: Uuid,
    pub tenant_id: Uuid,
    pub kind: &'static str,
    pub state: State,
    pub dry_run: bool,
    pub live: bool,
    pub record: String,
    /// One on each line.
    pub tags: String,
    pub new_events: &'a [Event],
}

/// What one planning transaction writes, in one statement.
pub struct Batch<'a> {
    pub revision: i64,
    pub format: i32,
    pub records: Vec<RecordUpdate<'a>>,
    /// The subjects of the notifications that go out with it.
    pub notify: Vec<Uuid>,
    pub by_reconciler: bool,
    /// Whether the commit waits for the disk.
    pub durable: bool,
}

pub async fn live(connection: &mut Connection) -> Result<Vec<RecordRow>> {
    query_as!(RecordRow, "SELECT id, format, record FROM tasks WHERE live").fetch_all(connection).await
}

pub async fn changed_after(connection: &mut Connection, revision: i64) -> Result<Vec<RecordRow>> {
    query_as!(RecordRow, "SELECT id, format, record FROM tasks WHERE revision > $1", revision)
        .fetch_all(connection)
        .await
}

pub async fn find(connection: &mut Connection, scope: Option<Uuid>, id: Uuid) -> Result<Option<RecordRow>> {
    query_as!(
        RecordRow,
        "SELECT id, format, record FROM tasks WHERE id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)",
        id,
        scope,
    )
    .fetch_optional(connection)
    .await
}

/// Newest first, without dry runs. Each combination of filters has an index of its own among the ended tasks.
///
/// A page is read from it by its whole key, and filtered afterwards. With an equality, Postgres may take another index and
/// search all of that for a rare value.
pub async fn list(
    store: &Store,
    scope: Option<Uuid>,
    kind: TaskKind,
    state: Option<State>,
    only_unfinished: bool,
    page: PageRange,
) -> Result<Vec<RecordRow>> {
    query_as!(
        RecordRow,
        r#"WITH ended AS NOT MATERIALIZED (
               SELECT id, tenant_id, kind, state FROM tasks WHERE NOT live AND NOT dry_run AND NOT $6
           ), found AS (
               (SELECT id FROM (SELECT * FROM tasks WHERE live AND id < $3 ORDER BY id DESC OFFSET 0) live
                WHERE kind = $5 AND NOT dry_run AND ($1::uuid IS NULL OR tenant_id = $1) AND ($2::text IS NULL OR state = $2)
                    AND (NOT $6 OR state IN ('scanning', 'scheduled', 'running', 'paused'))
                ORDER BY id DESC LIMIT $4)
               UNION ALL SELECT id FROM (
                   (SELECT * FROM ended WHERE $1 IS NULL AND $2 IS NULL AND (kind, id) < ($5, $3)
                    ORDER BY kind DESC, id DESC LIMIT $4)
                   UNION ALL (SELECT * FROM ended WHERE $1 IS NULL AND $2 IS NOT NULL AND (kind, state, id) < ($5, $2, $3)
                    ORDER BY kind DESC, state DESC, id DESC LIMIT $4)
                   UNION ALL (SELECT * FROM ended WHERE $1 IS NOT NULL AND $2 IS NULL AND (tenant_id, kind, id) < ($1, $5, $3)
                    ORDER BY tenant_id DESC, kind DESC, id DESC LIMIT $4)
                   UNION ALL (SELECT * FROM ended
                    WHERE $1 IS NOT NULL AND $2 IS NOT NULL AND (tenant_id, kind, state, id) < ($1, $5, $2, $3)
                    ORDER BY tenant_id DESC, kind DESC, state DESC, id DESC LIMIT $4)
               ) next WHERE kind = $5 AND ($1 IS NULL OR tenant_id = $1) AND ($2 IS NULL OR state = $2)
           )
           SELECT id, format, record FROM tasks
           WHERE id = ANY(ARRAY(SELECT id FROM found ORDER BY id DESC LIMIT $4)) ORDER BY id DESC"#,
        scope,
        state.map(|state| state.to_string()),
        page.after.unwrap_or(Uuid::max()),
        page.rows,
        kind.to_string(),
        only_unfinished,
    )
    .fetch_all(&store.pool)
    .await
}

/// The same for those that have all of `tags`, one of `states`, and an id from `first` on. Ended tasks are looked up by the
/// first tag, so that should be the rarest.
pub async fn search(
    store: &Store,
    (scope, kind): (Option<Uuid>, TaskKind),
    (states, tags): (&[State], &[String]),
    first: Uuid,
    page: PageRange,
) -> Result<Vec<RecordRow>> {
    query_as!(
        RecordRow,
        r#"WITH found AS (
               (SELECT id FROM (SELECT * FROM tasks WHERE live AND id >= $5 AND id < $6 ORDER BY id DESC OFFSET 0) live
                WHERE kind = $2 AND NOT dry_run AND ($1::uuid IS NULL OR tenant_id = $1) AND state = ANY($3) AND tags @> $4
                ORDER BY id DESC LIMIT $7)
               UNION ALL SELECT task_id FROM unnest($3::text[]) wanted (state), LATERAL (
                   SELECT task_id FROM ended_tags own
                   WHERE (tag, kind, own.state) = ($4[1], $2, wanted.state) AND task_id >= $5 AND task_id < $6
                       AND ($1 IS NULL OR tenant_id = $1)
                       AND (cardinality($4) = 1 OR cardinality($4) - 1 = (
                           SELECT count(*) FROM ended_tags
                           WHERE tag = ANY($4[2:]) AND (kind, state, task_id) = (own.kind, own.state, own.task_id)
                       ))
                   ORDER BY task_id DESC LIMIT $7
               ) next
           )
           SELECT id, format, record FROM tasks
           WHERE id = ANY(ARRAY(SELECT id FROM found ORDER BY id DESC LIMIT $7)) ORDER BY id DESC"#,
        scope,
        kind.to_string(),
        &Vec::from_iter(states.iter().map(State::to_string)),
        tags,
        first,
        page.after.unwrap_or(Uuid::max()),
        page.rows,
    )
    .fetch_all(&store.pool)
    .await
}

/// Up to two of the ids in a range, of the tasks that lists show.
pub async fn ids_between(store: &Store, scope: Option<Uuid>, [first, last]: [Uuid; 2]) -> Result<Vec<Uuid>> {
    query_scalar!(
        "SELECT id FROM tasks
         WHERE id BETWEEN $2 AND $3 AND ($1::uuid IS NULL OR tenant_id = $1) AND NOT dry_run AND kind NOT IN ('checkup', 'branch')
         ORDER BY id LIMIT 2",
        scope,
        first,
        last,
    )
    .fetch_all(&store.pool)
    .await
}

/// Those of `tasks` that have not ended, and belong to the agent's tenant or to a guest at its endpoint.
pub async fn unfinished_for_agent(store: &Store, agent: Uuid, tasks: &[Uuid]) -> Result<Vec<Uuid>> {
    query_scalar!(
        "SELECT tasks.id FROM tasks, agents a JOIN endpoints e ON e.id = a.endpoint_id
         WHERE (tasks.tenant_id = e.tenant_id
                 OR tasks.tenant_id IN (SELECT guest_id FROM inboxes WHERE endpoint_id = e.id))
             AND a.id = $1 AND tasks.id = ANY($2) AND state IN ('scanning', 'scheduled', 'running', 'paused')",
        agent,
        tasks,
    )
    .fetch_all(&store.pool)
    .await
}

/// Oldest first, each with its id.
pub async fn events(store: &Store, task: Uuid, after: i64, limit: i64) -> Result<Vec<Event>> {
    query!(
        r#"SELECT id, body AS "body: Json<Event>" FROM events WHERE task_id = $1 AND id > $2 ORDER BY id LIMIT $3"#,
        task,
        after,
        limit,
    )
    .map(|row| Event { id: row.id as u64, ..row.body.0 })
    .fetch_all(&store.pool)
    .await
}

impl Batch<'_> {
    fn column<'a, T>(&'a self, value: impl Fn(&'a RecordUpdate) -> T) -> Vec<T> {
        self.records.iter().map(value).collect()
    }

    /// The planning lock is held, so events' ids rise in the order of commit, and a stream that resumes misses nothing.
    pub async fn save(&self, transaction: &mut Connection) -> Result<()> {
        let events = self.records.iter().flat_map(|it| it.new_events.iter().map(|event| (it.id, Json(event))));
        let (owners, events): (Vec<Uuid>, Vec<_>) = events.unzip();
        // The subselects hide the arrays' lengths, or Postgres would plan the statement anew each time.
        query!(
            "WITH saved AS (
                 INSERT INTO tasks (id, tenant_id, kind, state, dry_run, live, record, tags, format, revision)
                 SELECT id, tenant_id, kind, state, dry_run, live, record, string_to_array(tags, chr(10)), $8::integer, $9::bigint
                 FROM unnest(
                     (SELECT $1::uuid[]), (SELECT $2::uuid[]), (SELECT $3::text[]), (SELECT $4::text[]),
                     (SELECT $5::boolean[]), (SELECT $6::boolean[]), (SELECT $7::text[]), (SELECT $16::text[])
                 ) AS new (id, tenant_id, kind, state, dry_run, live, record, tags)
                 ON CONFLICT (id) DO UPDATE
                 SET state = excluded.state, live = excluded.live, record = excluded.record, format = $8, revision = $9,
                     tags = excluded.tags, changed_at = now()
             ), noted AS (
                 INSERT INTO events (task_id, body)
                 SELECT task, body FROM unnest((SELECT $10::uuid[]), (SELECT $11::jsonb[]))
                     WITH ORDINALITY AS new (task, body, place) ORDER BY place
             ), revised AS (
                 UPDATE planner SET revision = $9, planned_at = CASE WHEN $12 THEN now() ELSE planned_at END
             )
             SELECT (SELECT count(pg_notify($13, id::text)) FROM unnest((SELECT $14::uuid[])) id) AS notified,
                    CASE WHEN NOT $15 THEN set_config('synchronous_commit', 'off', true) END AS synchronous",
            &self.column(|it| it.id),
            &self.column(|it| it.tenant_id),
            self.column(|it| it.kind) as Vec<&str>,
            &self.column(|it| it.state.to_string()),
            &self.column(|it| it.dry_run),
            &self.column(|it| it.live),
            self.column(|it| it.record.as_str()) as Vec<&str>,
            self.format,
            self.revision,
            &owners,
            events as _,
            self.by_reconciler,
            notifications::CHANNEL,
            &self.notify,
            self.durable,
self.column(|it| it.tags.as_str()) as Vec<&str>,
)
        .fetch_all(transaction)
        .await?;
        Ok(())
    }
}
