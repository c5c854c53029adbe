//! What is served. Every route is a GET, and none changes anything in the cluster.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};

use drover_explain::cost::Distance;
use drover_explain::{Answer, SnapshotFile};
use jiff::SignedDuration;
use serde_json::json;

use crate::history::History;
use crate::overview::Overview;
use crate::{Dashboard, Round};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 9] = [
    ("/search.js", SCRIPT, include_str!("../assets/search.js")),
    ("/", "text/html; charset=utf-8", include_str!("../assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/main.js", SCRIPT, include_str!("../assets/main.js")),
    ("/dom.js", SCRIPT, include_str!("../assets/dom.js")),
    ("/map.js", SCRIPT, include_str!("../assets/map.js")),
    ("/chart.js", SCRIPT, include_str!("../assets/chart.js")),
    ("/panels.js", SCRIPT, include_str!("../assets/panels.js")),
];

/// With Trusted Types required and no policy, the browser refuses to parse any string as markup.
const HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

const DISTANCE_EVERY: SignedDuration = SignedDuration::from_mins(5);

pub(crate) fn all(dashboard: Dashboard, on_loopback: bool) -> Router {
    let mut routes = Router::new()
        .route("/api/v1/identity", get(identity))
        .route("/api/v1/overview", get(overview))
        .route("/api/v1/nodes/{name}", get(node))
        .route("/api/v1/pods/{namespace}/{name}", get(pod))
        .route("/api/v1/search/{query}", get(search))
        .route("/api/v1/distance", get(distance))
        .route("/api/v1/doctor", get(doctor))
        .route("/api/v1/snapshot", get(snapshot))
        .route("/api/v1/catalog", get(catalog));
    for (path, kind, body) in ASSETS {
        routes =
            routes.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], body) }));
    }
    routes.layer(middleware::from_fn_with_state(on_loopback, guard)).with_state(dashboard)
}

/// A web site can point its own name at 127.0.0.1 to read a forwarded port, but the browser then
/// sends that name.
async fn guard(State(on_loopback): State<bool>, request: Request, next: Next) -> Response {
    let host =
        request.headers().get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    let is_local = host.is_some_and(|it| matches!(it.host(), "localhost" | "127.0.0.1" | "[::1]"));
    if on_loopback && !is_local {
        return (StatusCode::FORBIDDEN, "open this page as localhost or 127.0.0.1\n")
            .into_response();
    }
    (HEADERS, next.run(request).await).into_response()
}

async fn identity(State(dashboard): State<Dashboard>) -> Json<String> {
    Json(dashboard.0.identity.clone())
}

async fn overview(State(dashboard): State<Dashboard>) -> Response {
    let cluster = dashboard.0.cluster.clone();
    respond(&dashboard, |round, history| {
        Json(Overview::new(cluster, round, history)).into_response()
    })
    .await
}

async fn search(State(dashboard): State<Dashboard>, Path(query): Path<String>) -> Response {
    respond(&dashboard, move |round, _| {
        Json(match drover_explain::search::find(&round.snapshot, &query) {
            Ok(claims) => json!({"claims": claims}),
            Err(why) => json!({"claims": [], "mistake": why}),
        })
        .into_response()
    })
    .await
}

async fn distance(State(dashboard): State<Dashboard>) -> Response {
    // A task of its own, so that a viewer who gives up does not lose the work.
    let work = tokio::spawn(async move {
        let mut last = dashboard.0.distance.lock().await;
        let round = dashboard.memory().round.clone()?;
        if last.is_none_or(|(at, _)| round.at.duration_since(at) >= DISTANCE_EVERY) {
            *last = tokio::task::spawn_blocking(move || {
                (round.at, Distance::of(&round.snapshot, round.at))
            })
            .await
            .ok();
        }
        last.map(|it| it.1)
    });
    Json(work.await.ok().flatten()).into_response()
}

async fn doctor(State(dashboard): State<Dashboard>) -> Response {
    let has_round = dashboard.memory().round.is_some();
    match dashboard.0.doctor.get().filter(|_| has_round) {
        Some(doctor) => Json((doctor.lock().await)().await).into_response(),
        None => not_leading(),
    }
}

fn not_leading() -> Response {
    let why = "this coordinator is standing by, or has not yet read the cluster\n";
    (StatusCode::SERVICE_UNAVAILABLE, why).into_response()
}

async fn node(State(dashboard): State<Dashboard>, Path(name): Path<String>) -> Response {
    respond(&dashboard, move |round, history| {
        let answer = Answer::for_node(
            &name,
            &round.snapshot,
            &round.provisioning,
            &history.decisions,
            round.at,
        );
        Json(answer.as_ref().or_else(|| history.removed(&name))).into_response()
    })
    .await
}

async fn pod(
    State(dashboard): State<Dashboard>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    respond(&dashboard, move |round, _| {
        Json(Answer::for_pod(&namespace, &name, &round.snapshot, &round.provisioning, round.at))
            .into_response()
    })
    .await
}

async fn snapshot(State(dashboard): State<Dashboard>) -> Response {
    respond(&dashboard, |round, _| {
        Json(SnapshotFile::new(&round.snapshot, round.at)).into_response()
    })
    .await
}

async fn catalog(State(dashboard): State<Dashboard>) -> Response {
    respond(&dashboard, |round, _| Json(&round.snapshot.catalog).into_response()).await
}

/// Works out an answer from the last round, off the threads that serve watches and agents.
async fn respond(
    dashboard: &Dashboard,
    answer: impl FnOnce(&Round, &History) -> Response + Send + 'static,
) -> Response {
    let turn = Arc::clone(&dashboard.0.turn).acquire_owned().await;
    let (round, history) = {
        let memory = dashboard.memory();
        (memory.round.clone(), memory.history.clone())
    };
    let Some(round) = round else { return not_leading() };
    let work = move || {
        let _turn = turn;
        answer(&round, &history)
    };
    let response = tokio::task::spawn_blocking(work).await;
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
