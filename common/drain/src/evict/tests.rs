use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    extract::Path,
    http::StatusCode,
    routing::{delete, get, post},
};
use serde_json::{Value, json};

use super::*;

/// An API server whose pods are named for the way that their eviction goes.
async fn serve(pods: &[(&str, i32)]) -> (Drainer, Arc<Mutex<Vec<String>>>) {
    let pod = |&(name, priority): &(&str, i32)| {
        json!({
            "metadata": {"namespace": "shop", "name": name, "uid": format!("uid-{name}")},
            "spec": {"containers": [], "priority": priority},
        })
    };
    let list = json!({"metadata": {}, "items": pods.iter().map(pod).collect::<Vec<_>>()});
    let calls = Arc::new(Mutex::new(Vec::new()));
    let (evictions, deletions) = (calls.clone(), calls.clone());
    let evict = async move |Path(name): Path<String>, Json(body): Json<Value>| {
        assert_eq!(body["deleteOptions"]["preconditions"]["uid"], format!("uid-{name}"));
        evictions.lock().unwrap().push(format!("evict {name}"));
        let (code, cause) = match &*name {
            "budgeted" => (429, "DisruptionBudget"),
            "gone" => (404, ""),
            "twice" => (500, ""),
            _ => (201, ""),
        };
        let details = json!({"causes": [{"reason": cause, "message": "needs 2"}]});
        (
            StatusCode::from_u16(code).unwrap(),
            Json(json!({"code": code, "message": "two budgets", "details": details})),
        )
    };
    let remove = async move |Path(name): Path<String>| {
        deletions.lock().unwrap().push(format!("delete {name}"));
        Json(json!({"kind": "Status"}))
    };
    let routes = Router::new()
        .route("/api/v1/pods", get(async move || Json(list)))
        .route("/api/v1/namespaces/shop/pods/{name}/eviction", post(evict))
        .route("/api/v1/namespaces/shop/pods/{name}", delete(remove));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    drover_protocol::transport::install_crypto_provider();
    (Drainer::new(kube::Config::new(url.parse().unwrap())).unwrap(), calls)
}

#[tokio::test]
async fn a_held_pod_is_asked_once_and_holds_up_no_other() {
    let (drainer, calls) = serve(&[("free", 3), ("gone", 2), ("twice", 1), ("budgeted", 0)]).await;
    let progress = drainer.pass("n", &Policy::default(), Timestamp::now()).await.unwrap();
    assert_eq!(
        *calls.lock().unwrap(),
        ["evict budgeted", "evict twice", "evict gone", "evict free"]
    );
    let remaining: Vec<_> =
        progress.remaining.iter().map(|(pod, hold)| format!("{pod} {hold}")).collect();
    assert_eq!(
        remaining,
        [
            "shop/twice could not be evicted: two budgets",
            "shop/budgeted is held by a PodDisruptionBudget: needs 2",
            "shop/free is shutting down",
        ]
    );
}

#[tokio::test]
async fn at_the_last_moment_only_pods_that_cannot_be_evicted_are_deleted() {
    let (drainer, calls) = serve(&[("free", 1), ("budgeted", 0)]).await;
    let now = Timestamp::now();
    let policy = Policy { deadline: Some(now), ..Policy::default() };
    let progress = drainer.pass("n", &policy, now).await.unwrap();
    assert_eq!(*calls.lock().unwrap(), ["evict budgeted", "delete budgeted", "evict free"]);
    assert_eq!((progress.evicted.len(), progress.deleted.len()), (1, 1));
}
