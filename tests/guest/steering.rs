//! RoCE on links that have a controller.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post};
use serde_json::{Map, Value, json};

use crate::{
    support::*,
    wan::{MBIT, Wan, bytes_matched, links, path, shell},
};

const DSCP: u8 = 26;

/// It takes RoCE into allocations on `north` only.
fn controller() -> Router {
    let held = Arc::new(Mutex::new(Map::new()));
    let answer = async move |Json(call): Json<Value>| {
        let (mut held, allocation) = (held.lock().unwrap(), &call["allocation"]);
        let Some(id) = allocation["id"].as_str() else {
            return Json(json!({"allocations": Vec::from_iter(held.values())}));
        };
        held.insert(id.into(), allocation.clone());
        let mut steering = allocation["steering"].clone();
        (steering["roce"], steering["dscp"]) = (json!(allocation["hops"][0]["link"] == "north"), json!(DSCP));
        Json(json!({"status": "confirmed", "steering": steering}))
    };
    Router::new().route("/", post(answer))
}

#[test]
#[ignore = "needs the guest"]
fn rdma_runs_only_where_the_controller_takes_it_in_and_carries_the_dscp() {
    let wan = Wan::with_agents("");
    let listener = wan.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:7300")).unwrap();
    wan.runtime.spawn(axum::serve(listener, controller()).into_future());
    fs::write(wan.path("secret"), LAB_SECRET).unwrap();
    wan.admin("controller register carrier --url http://127.0.0.1:7300/ --secret-file secret").exits(0);
    wan.apply(&links(MBIT, "controller = 'carrier'")).exits(0);
    let marked = format!("match ip dport 4791 0xffff match ip dsfield {:#x} 0xfc", DSCP << 2);
    shell(&format!("for d in a0 b0; do tc filter add dev $d ingress pref 1 protocol ip u32 {marked} action ok; done"));
    wan.block_roce(0);

    write_dataset(&wan.path("hq-root/data"), 20);
    let id = wan.submit("--max-rate 2Mbit/s");
    wan.wait_for_transfer(&id, "RDMA on north", |it| path(it, 0)["rdma"].is_object());
    wan.tenant(&format!("change {id} --max-rate 100Mbit/s")).exits(0);
    let transfer = wan.finish(&id);
    assert!(bytes_matched(0, 1) > 2_000_000, "only {} bytes of marked RoCE", bytes_matched(0, 1));
    wan.apply(&links(MBIT, "")).exits(0);
    assert_contains(&path(&transfer, 1)["transport_note"], "by their ports");
    assert!(path(&transfer, 1)["delivered_bytes"].as_u64() > Some(500_000));
}
