//! The requests that drover makes of the API server, answered as it would.

use std::collections::BTreeMap;

use axum::body::Body;
use http::{Method, Request, Response, request::Parts};
use serde_json::{Value, json};

use super::{CLAIMS, PODS, name, text};
use crate::faults::{Caller, Server};
use crate::world::{Shared, World};

pub fn client(world: &Shared, caller: Caller) -> kube::Client {
    let world = world.clone();
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let (world, caller) = (world.clone(), caller.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.map_err(std::io::Error::other)?;
            let (by, is_write) = (caller.clone(), head.method != Method::GET);
            let answer = move |world: &mut World| {
                world.answer(&by, &head, serde_json::from_slice(&body).unwrap_or_default())
            };
            let reply = world.call(&caller, Server::Kubernetes, is_write, answer).await;
            reply.map_err(|_| std::io::Error::from(std::io::ErrorKind::ConnectionReset))
        }
    });
    kube::Client::new(service, "default")
}

fn reply(code: u16, body: &Value) -> Response<Body> {
    let mut reply = Response::new(serde_json::to_vec(body).unwrap_or_default().into());
    *reply.status_mut() = code.try_into().unwrap_or_default();
    reply
}

fn status(code: u16, reason: &str) -> Response<Body> {
    let verdict = if code < 300 { "Success" } else { "Failure" };
    let causes = json!([{"reason": reason, "message": reason}]);
    let status = json!({"kind": "Status", "status": verdict, "code": code, "reason": reason, "details": {"causes": causes}});
    reply(code, &status)
}

impl World {
    fn answer(&mut self, caller: &Caller, head: &Parts, body: Value) -> Response<Body> {
        let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let path = match &path[..] {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (kind, rest) = match path {
            ["namespaces", _, kind, rest @ ..] | [kind, rest @ ..] => (*kind, rest),
            [] => return status(404, "NotFound"),
        };
        if kind == "events" {
            self.told(text(&body["regarding"]["name"]), text(&body["reason"]));
            return reply(200, &body);
        }
        if head.method != Method::GET {
            self.wrote(format_args!("{} {}", head.method, head.uri.path()));
        }
        let Some(target) = rest.first() else {
            return match head.method {
                Method::POST => self.post(kind, body),
                _ => self.list(kind, head.uri.query().unwrap_or_default()),
            };
        };
        let Some(old) = self.objects.get(kind, target).cloned() else {
            return status(404, "NotFound");
        };
        let differs = |field: &str| {
            let expected = &body["metadata"][field];
            !expected.is_null() && *expected != old["metadata"][field]
        };
        if differs("resourceVersion") || differs("uid") {
            return status(409, "Conflict");
        }
        match (head.method.clone(), rest.get(1)) {
            (Method::GET, _) => {}
            (Method::PUT, Some(&"status")) => {
                if kind == CLAIMS {
                    self.check_claim(&old, &body["status"]);
                }
                self.edit(kind, target, |object| object["status"] = body["status"].clone());
            }
            (Method::PUT, _) => drop(self.edit(kind, target, |object| *object = body)),
            (Method::PATCH, _) if body.is_array() => {
                let (mut new, patch) =
                    (old.clone(), serde_json::from_value::<json_patch::Patch>(body));
                if !patch.is_ok_and(|patch| json_patch::patch(&mut new, &patch).is_ok()) {
                    return status(422, "Invalid");
                }
                self.edit(kind, target, |object| *object = new);
            }
            (Method::PATCH, _) => drop(self.edit(kind, target, |it| json_patch::merge(it, &body))),
            (Method::POST, Some(&"eviction")) if !self.may_evict(&old) => {
                return status(429, "DisruptionBudget");
            }
            (Method::POST, _) => {
                self.check_removal(caller, &old, true);
                self.end_pod(target, body["deleteOptions"]["gracePeriodSeconds"].as_i64());
                return status(201, "Created");
            }
            _ if kind == PODS => {
                self.check_removal(caller, &old, false);
                self.end_pod(target, body["gracePeriodSeconds"].as_i64());
            }
            _ => self.delete(kind, target),
        }
        reply(200, self.objects.get(kind, target).unwrap_or(&old))
    }

    fn post(&mut self, kind: &str, object: Value) -> Response<Body> {
        let name = name(&object).to_owned();
        if self.objects.get(kind, &name).is_some() {
            return status(409, "AlreadyExists");
        }
        self.create(kind, object);
        if kind == CLAIMS {
            self.check_demand(&name);
        }
        reply(201, self.objects.get(kind, &name).unwrap_or(&Value::Null))
    }

    fn list(&mut self, kind: &str, query: &str) -> Response<Body> {
        let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        if query.contains_key("watch") {
            let after = query.get("resourceVersion").and_then(|it| it.parse().ok());
            return Response::new(self.watch(kind, after.unwrap_or(0)));
        }
        let label = query.get("labelSelector").and_then(|it| it.split_once('='));
        let node = query.get("fieldSelector").and_then(|it| it.strip_prefix("spec.nodeName="));
        let is_selected =
            |it: &&Value| label.is_none_or(|(key, value)| it["metadata"]["labels"][key] == value);
        let items: Vec<_> = match node {
            Some(node) => self.objects.all_pods_on(node).collect(),
            None => self.objects.all(kind).filter(is_selected).collect(),
        };
        let metadata = json!({"resourceVersion": self.objects.version.to_string()});
        reply(200, &json!({"metadata": metadata, "items": items}))
    }
}
