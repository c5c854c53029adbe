use drover_protocol::NoticeKind;
use drover_settings::Lifecycle;

use super::*;

fn parse(text: &str) -> Result<Config> {
    let config: Config = toml::from_str(text)?;
    check(&config).map(|()| config)
}

fn with_variables(variables: &[(&str, &str)]) -> Result<(Config, Vec<String>)> {
    let mut config = Config::default();
    let lookup = |name: &str| {
        variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string())
    };
    let remarks = nth::apply(&mut config, &lookup)?;
    Ok((config, remarks))
}

#[test]
fn the_example_is_valid_also_with_a_bom_and_crlf() {
    let example = include_str!("../../../examples/agent.toml");
    let shown = |text: &str| toml::to_string(&parse(text).unwrap()).unwrap();
    assert_eq!(shown(&format!("\u{feff}{}", example.replace('\n', "\r\n"))), shown(example));
}

#[test]
fn a_mistake_is_named_with_its_fix() {
    for (text, expected) in [
        ("[drain]\ncordon = true", "expected one of `cordon_only`"),
        ("lifecycle.timeout = 600", "a duration with its unit"),
        ("lifecycle.timeout = '-5m'", "a duration with its unit"),
        ("lifecycle.heartbeat_interval = '0s'", "make it at least 1s"),
        ("notices.ignore = ['spot']", "choose from spot-interruption"),
        ("maintenance.lead_times.reboot = '1h'", "choose from instance-reboot"),
        ("queue.url = 'events'", "give the queue's URL"),
        ("queue.url = 'http://127.0.0.1/{node}'", "only {instance_id} is filled in"),
        ("coordinator = {address = 'a:1', ca = ''}", "cluster is not set"),
        ("cluster = 'c'\ncoordinator = {address = 'a', ca = ''}", "write it as HOST:PORT"),
        ("cluster = 'c'\ncoordinator = {address = 'a:1', ca = '/ca.pem'}", "BEGIN CERTIFICATE"),
        (
            "webhook = {url = 'http://127.0.0.1', template = '{{ .Kind | upper }}'}",
            "is not supported",
        ),
    ] {
        let message = format!("{:#}", parse(text).unwrap_err());
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn the_settings_shown_hold_no_secret() {
    let config =
        parse("webhook = {url = 'http://127.0.0.1/s3cret', headers = {a = 's3cret'}}").unwrap();
    assert!(!toml::to_string(&config).unwrap().contains("s3cret"));
}

#[test]
fn the_termination_handlers_variables_are_taken_or_named() {
    let (config, remarks) = with_variables(&[
        ("ENABLE_SCHEDULED_EVENT_DRAINING", "false"),
        ("ENABLE_REBALANCE_MONITORING", "True"),
        ("POD_TERMINATION_GRACE_PERIOD", "45"),
        ("HEARTBEAT_INTERVAL", "-1"),
        ("ENABLE_PROBES_SERVER", "true"),
        ("WEBHOOK_URL", ""),
        ("IGNORE_DAEMON_SETS", "true"),
        ("TAINT_NODE", "true"),
    ])
    .unwrap();
    assert_eq!(config.notices.ignore, [NoticeKind::ScheduledMaintenance]);
    assert_eq!(config.notices.rebalance, OnRebalance::Cordon);
    assert_eq!(config.drain.max_grace_period.unwrap().0.as_secs(), 45);
    assert_eq!(config.lifecycle.heartbeat_interval, Lifecycle::default().heartbeat_interval);
    assert_eq!(config.http.health_listen.unwrap().port(), 8080);
    assert!(config.webhook.is_none());
    assert_eq!(
        remarks,
        ["TAINT_NODE=true has no effect: a node may not taint itself; it is cordoned"]
    );
}

#[test]
fn queue_mode_handles_spot_though_its_polling_is_switched_off() {
    let (config, _) = with_variables(&[
        ("ENABLE_SQS_TERMINATION_DRAINING", "true"),
        ("QUEUE_URL", "http://127.0.0.1/1/events"),
        ("ENABLE_SPOT_INTERRUPTION_DRAINING", "false"),
    ])
    .unwrap();
    assert!(config.queue.is_some() && config.notices.ignore.is_empty());
}

#[test]
fn a_variable_that_cannot_be_read_is_an_error_and_not_a_default() {
    let error = with_variables(&[("DRY_RUN", "yes")]).unwrap_err();
    assert_eq!(error.to_string(), r#"DRY_RUN is "yes"; make it true or false"#);
}

#[test]
fn fuzz_configs() {
    drover_fuzz::fuzz_text(1000, &[RELEASED], |text| parse(text).is_ok());
}

/// Every key of version 0.1. Later versions add to it, and change nothing in it.
const RELEASED: &str = include_str!("../../tests/frozen/agent.toml");

#[test]
fn every_released_key_is_still_read_with_its_value() {
    let (written, read): (toml::Table, _) = (RELEASED.parse().unwrap(), parse(RELEASED).unwrap());
    let shown = toml::Table::try_from(&read).unwrap();
    // These are not shown, as they may be secret, or are another crate's.
    for (section, value) in
        written.iter().filter(|(it, _)| !["webhook", "health"].contains(&it.as_str()))
    {
        match value.as_table() {
            Some(keys) => keys.iter().filter(|(key, _)| *key != "ca").for_each(|(key, value)| {
                assert_eq!(shown[section][key], *value, "{section}.{key}")
            }),
            None => assert_eq!(shown[section], *value),
        }
    }
}

#[test]
fn a_coordinator_is_told_of_the_forced_notices_that_are_to_evict_nothing() {
    let kept = |text| parse(text).unwrap().keeps_pods_for();
    assert_eq!(kept(""), []);
    assert_eq!(kept("notices.ignore = ['rebalance', 'state-change']"), [NoticeKind::StateChange]);
    assert_eq!(kept("drain.cordon_only = true").len(), 3);
}
