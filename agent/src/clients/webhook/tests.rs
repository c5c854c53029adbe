use serde_json::{Value, json};

use super::*;

const AWKWARD: &str = "\", \"x\": \"<!channel>\n{{ .Region }}";

fn body(template: Option<&str>) -> Value {
    let config =
        serde_json::from_value(json!({"url": "http://127.0.0.1:9", "template": template})).unwrap();
    let identity = json!({"instanceId": "i-0a", "region": "r", "instanceType": "m5.large", "availabilityZone": "ra"});
    let facts = Facts {
        cluster: "prod".into(),
        node: "n1".into(),
        identity: serde_json::from_value(identity).unwrap(),
        intent: Intent { evict: true, deadline: None, notice: None, reason: AWKWARD.into() },
        pods: vec!["a/b".into(), "a/c".into()],
        outcome: "drained".into(),
    };
    serde_json::from_str(&Webhook::new(&config).unwrap().body(&facts)).unwrap()
}

#[test]
fn values_stay_text_in_a_template() {
    let filled =
        body(Some(r#"{"a": {"why": "{{ .Description }}"}, "on": "{{.NodeName}} {{ .Pods }}"}"#));
    assert_eq!(filled, json!({"a": {"why": AWKWARD}, "on": "n1 [a/b a/c]"}));
}

#[test]
fn the_default_body_is_slack_text_with_no_live_markup() {
    let text = "Node n1 (m5.large, ra) in prod was drained for \", \"x\": \"&lt;!channel&gt;\n{{ .Region }}";
    assert_eq!(body(None), json!({ "text": text }));
}
