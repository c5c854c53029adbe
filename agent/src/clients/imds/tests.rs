use super::*;

fn read(kind: NoticeKind, body: &str, in_service: bool) -> Result<Option<Vec<String>>> {
    let notices = parse(Notice::new(kind, "i-0a".parse().unwrap()), body, in_service)?;
    Ok(notices.map(|notices| notices.iter().map(Notice::to_string).collect()))
}

#[test]
fn maintenance_is_read_without_an_end_and_only_while_active() {
    let body = r#"[
        {"Code": "instance-stop", "State": "active", "NotBefore": "8 Jun 2030 03:00:00 GMT", "NotAfter": ""},
        {"Code": "system-reboot", "State": "canceled", "NotBefore": "9 Jun 2030 03:00:00 GMT"}]"#;
    assert_eq!(
        read(NoticeKind::ScheduledMaintenance, body, true).unwrap().unwrap(),
        ["scheduled-maintenance (instance-stop) of i-0a, due 2030-06-08T03:00:00Z"]
    );
}

#[test]
fn a_spot_notice_with_no_readable_time_is_still_a_notice() {
    let notices = read(NoticeKind::SpotInterruption, r#"{"action": "stop", "time": "soon"}"#, true);
    assert_eq!(notices.unwrap().unwrap(), ["spot-interruption (stop) of i-0a"]);
}

#[test]
fn a_page_from_something_else_is_neither_a_notice_nor_the_end_of_one() {
    for kind in [NoticeKind::SpotInterruption, NoticeKind::ScheduledMaintenance] {
        assert!(read(kind, "<html>", true).is_err());
    }
}

#[test]
fn a_warm_pool_is_a_termination_only_for_an_instance_that_has_served() {
    let count = |body, in_service| {
        read(NoticeKind::AsgTerminate, body, in_service).unwrap().map(|all| all.len())
    };
    assert_eq!(count("Warmed:Stopped", false), None);
    assert_eq!(count("Warmed:Stopped", true), Some(1));
    assert_eq!(count("Terminated", false), Some(1));
    assert_eq!(count("InService", true), Some(0));
}
