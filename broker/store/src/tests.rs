use std::{fs, path::Path};

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Executor, SqlSafeStr};

use crate::{LocalPostgres, Store};

/// What the macros rely on: the types of parameters and columns, and which columns may be null.
fn signature(description: &Value) -> Value {
    let column = |(index, column): (usize, &Value)| {
        // Around an outer join, what sqlx infers depends on the server's plan. Such columns say it in their names.
        let stated = column["name"].as_str().unwrap().contains(['!', '?']);
        json!([column["name"], column["type_info"], (!stated).then(|| &description["nullable"][index])])
    };
    let columns: Vec<Value> = description["columns"].as_array().unwrap().iter().enumerate().map(column).collect();
    json!({"parameters": description["parameters"], "columns": columns})
}

#[tokio::test]
async fn the_committed_query_descriptions_match_the_migrations() {
    let dir = tempfile::tempdir().unwrap();
    let postgres = LocalPostgres::start(&dir.path().join("postgres")).await.unwrap();
    let store = Store::connect(postgres.options()).await.unwrap();
    store.migrate().await.unwrap();
    let mut connection = store.connection().await.unwrap();
    connection.execute("SET plan_cache_mode = force_generic_plan").await.unwrap();

    let files: Vec<_> = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".sqlx")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let committed: Value = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        let query = committed["query"].as_str().unwrap();
        let described = connection.describe(AssertSqlSafe(query).into_sql_str()).await;
        let described = described.unwrap_or_else(|error| panic!("{error}, in: {query}"));
        assert_eq!(signature(&json!(described)), signature(&committed["describe"]), "run `make queries`: {query}");
    }
}
