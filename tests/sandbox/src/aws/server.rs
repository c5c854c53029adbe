//! The one HTTP endpoint of every AWS service. A request's signature says which service it is for.
//!
//! Each call is authenticated, checked against the injected faults and the rate limits, served and
//! recorded, in that order.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::sigv4::{Signed, header};
use super::sts::{self, Caller};
use super::wire::{Params, Refusal, Reply, new_uuid, parse_form, write_xml};
use super::{Aws, Call, autoscaling, ec2, eks, iam, pricing, sqs, ssm};

/// The oldest calls are forgotten past this, so that a sandbox left up does not grow for ever.
const CALLS_KEPT: usize = 100_000;

#[derive(Clone, Copy)]
enum Protocol {
    Ec2,
    Query,
    Json,
}

pub(super) async fn handle(State(aws): State<Aws>, request: Parts, body: Bytes) -> Response {
    let _ = aws.shared.is_silent.subscribe().wait_for(|silent| !silent).await;
    let Some(signed) = Signed::read(&request) else {
        let refusal = Refusal::new("MissingAuthenticationToken", "The request is not signed.");
        return respond(Protocol::Query, "", Err(refusal));
    };
    let service = signed.service.as_str();
    let (protocol, action, params) = decode(service, &request, &body);
    let caller = sts::authenticate(&aws.lock(), &signed, &request, &body);
    let reply = match &caller {
        Ok(caller) => serve(&aws, caller, service, &action, &params).await,
        Err(refusal) if service == "ec2" => Err(Refusal::new("AuthFailure", &refusal.message)),
        Err(refusal) => Err(refusal.clone()),
    };
    let instance = caller.ok().and_then(|caller| caller.instance);
    let error = reply.as_ref().err().map(|refusal| refusal.code.clone());
    let (time, service) = (Timestamp::now(), service.to_owned());
    record(&aws, Call { time, service, action: action.clone(), instance, params, error });
    if action == "CreateFleet" {
        let _ = aws.shared.fleet_replies_held.subscribe().wait_for(|held| !held).await;
    }
    respond(protocol, &action, reply)
}

fn decode(service: &str, request: &Parts, body: &[u8]) -> (Protocol, String, Value) {
    if let Some(target) = header(request, "x-amz-target") {
        let action = target.rsplit('.').next().unwrap_or_default().to_owned();
        return (Protocol::Json, action, serde_json::from_slice(body).unwrap_or_default());
    }
    if service == "savingsplans" {
        let action = request.uri.path().trim_start_matches('/').to_owned();
        return (Protocol::Json, action, serde_json::from_slice(body).unwrap_or_default());
    }
    if service == "arc-zonal-shift"
        && let Some(resource) = request.uri.path().strip_prefix("/managedresources/")
    {
        let params = parse_form(format!("resourceIdentifier={resource}").as_bytes());
        return (Protocol::Json, "GetManagedResource".to_owned(), params);
    }
    if service == "eks" {
        let (action, params) = eks::route(request);
        return (Protocol::Json, action, params);
    }
    let query = request.uri.query().unwrap_or_default().as_bytes();
    let params = parse_form(&[query, b"&", body].concat());
    let protocol = if service == "ec2" { Protocol::Ec2 } else { Protocol::Query };
    (protocol, params["Action"].text().to_owned(), params)
}

async fn serve(aws: &Aws, caller: &Caller, service: &str, action: &str, params: &Value) -> Reply {
    caller.authorize(service, action)?;
    if let Some(refusal) = aws.lock().faults.take_call_failure(action) {
        return Err(refusal);
    }
    if let Some(reply) = super::setup::handle(&aws.lock(), service, action, params) {
        return reply;
    }
    if service == "sqs" {
        return sqs::handle(aws, action, params).await;
    }
    let account = &mut *aws.lock();
    match service {
        "ec2" => ec2::handle(account, action, params),
        "autoscaling" => autoscaling::handle(account, action, params),
        "cloudformation" => super::cloudformation::handle(account, aws.url(), action, params),
        "eks" => eks::handle(account, action, params),
        "iam" => iam::handle(account, action, params),
        "savingsplans" => super::commitments::handle(account, action, params),
        "arc-zonal-shift" if action == "GetManagedResource" => {
            super::zonal_shift::describe(account)
        }
        "pricing" => pricing::handle(action, params),
        "ssm" => ssm::handle(account, action, params),
        "sts" => sts::handle(caller, action),
        _ => Err(Refusal::unknown_action(&format!("{service}:{action}"))),
    }
}

fn record(aws: &Aws, call: Call) {
    let calls = &mut aws.lock().calls;
    if calls.len() == CALLS_KEPT {
        calls.pop_front();
    }
    calls.push_back(call);
}

fn respond(protocol: Protocol, action: &str, reply: Reply) -> Response {
    let status = reply.as_ref().map_or_else(Refusal::status, |_| 200);
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    let (root, id) = (format!("{action}Response"), new_uuid());
    let xml = |root: &str, value: Value, entry| {
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        write_xml(&mut text, root, &value, entry);
        (status, [(CONTENT_TYPE, "text/xml;charset=UTF-8")], text).into_response()
    };
    let json = |value: Value| {
        (status, [(CONTENT_TYPE, "application/x-amz-json-1.1")], value.to_string()).into_response()
    };
    match (protocol, reply) {
        (Protocol::Json, Ok(value)) => json(value),
        (Protocol::Json, Err(Refusal { code, message })) => {
            json(json!({"__type": code, "message": message}))
        }
        (Protocol::Ec2, Ok(mut value)) => {
            value["requestId"] = id.into();
            xml(&root, value, "item")
        }
        (Protocol::Ec2, Err(Refusal { code, message })) => {
            let errors = json!({"Error": {"Code": code, "Message": message}});
            xml("Response", json!({"Errors": errors, "RequestID": id}), "item")
        }
        (Protocol::Query, Ok(value)) => {
            // The SDK wants the result before the metadata, whatever order a map keeps.
            let mut text = format!("<{root}>");
            write_xml(&mut text, &format!("{action}Result"), &value, "member");
            write_xml(&mut text, "ResponseMetadata", &json!({"RequestId": id}), "member");
            ([(CONTENT_TYPE, "text/xml")], format!("{text}</{root}>")).into_response()
        }
        (Protocol::Query, Err(Refusal { code, message })) => {
            let error = json!({"Type": "Sender", "Code": code, "Message": message});
            xml("ErrorResponse", json!({"Error": error, "RequestId": id}), "member")
        }
    }
}
