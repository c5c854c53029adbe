use drover_protocol::{LifecycleHook, NoticeKind::*};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::config::Config;

const HOUR: i64 = 3600;
const FORTNIGHT: i64 = 14 * 24 * HOUR;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_900_000_000 + second).unwrap()
}

fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

fn booted() -> State {
    let mut state = State::new("i-0a".parse().unwrap());
    state.boot("first", Some(at(-HOUR)), at(-HOUR));
    state
}

fn notice(kind: NoticeKind, issued: i64, deadline: Option<i64>) -> Notice {
    Notice {
        issued: Some(at(issued)),
        deadline: deadline.map(at),
        ..Notice::new(kind, "i-0a".parse().unwrap())
    }
}

fn maintenance(id: &str, code: &str, deadline: i64) -> Notice {
    Notice {
        event_id: Some(id.into()),
        code: Some(code.into()),
        ..notice(ScheduledMaintenance, 0, Some(deadline))
    }
}

fn hook(kind: NoticeKind, name: &str) -> Notice {
    let hook = LifecycleHook {
        group: "g".into(),
        name: name.into(),
        token: Some("t".into()),
        to_warm_pool: false,
    };
    Notice { hook: Some(hook), ..notice(kind, 0, None) }
}

/// Completes every stage that is asked for, and lists them.
fn respond(state: &mut State, config: &Config, second: i64) -> Vec<Stage> {
    let mut stages = Vec::new();
    state.tick(at(second));
    while let Step::Run(stage, intent) = state.step(config, at(second)) {
        if stages.last() == Some(&stage) {
            break;
        }
        stages.push(stage);
        state.complete(stage, &intent);
    }
    stages
}

fn drains(state: &mut State, config: &Config, second: i64) -> bool {
    state.tick(at(second));
    state.intent(config, at(second)).is_some_and(|intent| intent.evict)
}

fn hook_steps(state: &State, config: &Config, second: i64) -> Vec<HookStep> {
    state.hook_steps(config, at(second)).into_iter().map(|(_, step)| step).collect()
}

#[test]
fn a_spot_notice_is_drained_once_however_often_it_comes() {
    let (mut state, config) = (booted(), Config::default());
    state.hear(notice(SpotInterruption, 0, Some(120)), at(1));
    let stages =
        [Stage::Cordoning, Stage::PreDrain, Stage::Evicting, Stage::PostDrain, Stage::Done];
    assert_eq!(respond(&mut state, &config, 1), stages);
    state.observe(SpotInterruption, &[notice(SpotInterruption, 0, Some(119))], at(2));
    state.hear(notice(SpotInterruption, 0, Some(120)), at(3));
    state.observe(SpotInterruption, &[], at(60));
    assert_eq!(respond(&mut state, &config, 60), [Stage::Done]);
    assert_eq!(state.notices().map(|notice| notice.deadline).collect::<Vec<_>>(), [Some(at(119))]);
}

#[test]
fn a_notice_for_another_instance_changes_nothing() {
    let mut state = booted();
    state.hear(Notice::new(SpotInterruption, "i-0b".parse().unwrap()), at(0));
    assert_eq!(state, booted());
}

#[test]
fn rebalance_is_ignored_unless_asked_for_and_gives_way_to_spot() {
    let mut state = booted();
    state.hear(notice(Rebalance, 0, None), at(0));
    assert_eq!(respond(&mut state, &Config::default(), 0), []);
    let cordon = config("notices.rebalance = 'cordon'");
    assert_eq!(respond(&mut state, &cordon, 0), [Stage::Cordoning, Stage::Cordoned]);
    state.hear(notice(SpotInterruption, 500, Some(620)), at(500));
    assert!(respond(&mut state, &cordon, 500).contains(&Stage::Evicting));
    assert_eq!(state.response.unwrap().started, at(500));
}

#[test]
fn cordon_only_never_evicts_and_leaves_the_hook_alone() {
    let (mut state, config) = (booted(), config("drain.cordon_only = true"));
    state.hear(hook(AsgTerminate, "drain"), at(0));
    assert_eq!(respond(&mut state, &config, 0), [Stage::Cordoning, Stage::Cordoned]);
    assert_eq!(hook_steps(&state, &config, 0), []);
}

#[test]
fn a_routine_reboot_waits_for_its_lead_time() {
    let (mut state, config) = (booted(), Config::default());
    state.observe(ScheduledMaintenance, &[maintenance("e", "system-reboot", FORTNIGHT)], at(0));
    assert!(!drains(&mut state, &config, FORTNIGHT - 901));
    assert!(drains(&mut state, &config, FORTNIGHT - 900));
}

#[test]
fn degraded_hardware_goes_soon_but_not_on_every_node_at_once() {
    let draining = |config: &Config, second| {
        let node = |number| {
            let instance_id: InstanceId = format!("i-{number:017x}").parse().unwrap();
            let mut state = State::new(instance_id.clone());
            state.observe(
                ScheduledMaintenance,
                &[Notice { instance_id, ..maintenance("e", "instance-stop", FORTNIGHT) }],
                at(0),
            );
            drains(&mut state, config, second)
        };
        (0..200).filter(|number| node(*number)).count()
    };
    assert!((5..40).contains(&draining(&Config::default(), HOUR / 10)));
    assert_eq!(draining(&Config::default(), HOUR), 200);
    assert_eq!(draining(&config("coordinator = {address = '', ca = ''}"), HOUR), 0);
    assert_eq!(draining(&config("maintenance.lead_times.instance-stop = '2d'"), HOUR), 0);
}

#[test]
fn maintenance_that_moves_or_leaves_the_list_takes_its_health_twin_along() {
    let (mut state, config) = (booted(), Config::default());
    state.hear(maintenance("arn", "system-reboot", 600), at(0));
    state.observe(ScheduledMaintenance, &[maintenance("e", "system-reboot", 600)], at(0));
    assert!(respond(&mut state, &config, 0).contains(&Stage::Evicting));
    state.observe(ScheduledMaintenance, &[maintenance("e", "system-reboot", FORTNIGHT)], at(10));
    assert_eq!(state.step(&config, at(10)), Step::Release);
    assert!(drains(&mut state, &config, FORTNIGHT - 60));
    state.observe(ScheduledMaintenance, &[], at(FORTNIGHT - 50));
    assert!(state.notices().all(|notice| notice.withdrawn));
}

#[test]
fn a_cancellation_that_overtakes_its_announcement_still_wins() {
    let mut state = booted();
    let announcement = maintenance("arn", "system-reboot", 600);
    state.hear(Notice { withdrawn: true, issued: Some(at(5)), ..announcement.clone() }, at(6));
    state.hear(announcement, at(7));
    assert!(!drains(&mut state, &Config::default(), 7));
}

#[test]
fn a_reboot_that_has_happened_is_over_though_still_listed_as_active() {
    for (code, over) in [("system-reboot", true), ("instance-retirement", false)] {
        let (mut state, config, listed) =
            (booted(), Config::default(), [maintenance("e", code, 600)]);
        state.observe(ScheduledMaintenance, &listed, at(0));
        respond(&mut state, &config, 0);
        state.boot("second", None, at(900));
        state.observe(ScheduledMaintenance, &listed, at(901));
        assert_eq!(state.step(&config, at(901)) == Step::Release, over, "{code}");
    }
}

#[test]
fn a_reboot_before_the_deadline_resumes_the_drain() {
    let (mut state, config) = (booted(), Config::default());
    state.hear(notice(SpotInterruption, 0, Some(120)), at(0));
    respond(&mut state, &config, 0);
    state.boot("second", Some(at(30)), at(40));
    assert!(drains(&mut state, &config, 40));
}

#[test]
fn an_instance_started_again_does_not_act_on_the_news_of_its_stop() {
    let mut state = booted();
    state.boot("second", Some(at(200)), at(210));
    for stale in [
        notice(StateChange, 0, None),
        notice(SpotInterruption, 0, Some(120)),
        hook(AsgTerminate, "h"),
    ] {
        state.hear(stale, at(211));
    }
    assert!(!drains(&mut state, &Config::default(), 211));
    state.hear(notice(SpotInterruption, 300, Some(420)), at(300));
    assert!(drains(&mut state, &Config::default(), 300));
}

#[test]
fn an_instance_that_outlives_its_deadline_is_released() {
    let (mut state, config) = (booted(), Config::default());
    let hibernation = notice(SpotInterruption, 0, Some(0));
    state.hear(hibernation.clone(), at(0));
    respond(&mut state, &config, 0);
    state.tick(at(HOUR));
    state.hear(hibernation, at(HOUR));
    assert_eq!(state.step(&config, at(HOUR)), Step::Release);
}

#[test]
fn every_hook_is_held_until_the_drain_and_its_volumes_are_done() {
    let (mut state, config) = (booted(), Config::default());
    state.hear(hook(AsgTerminate, "one"), at(0));
    state.hear(hook(AsgTerminate, "two"), at(0));
    assert_eq!(hook_steps(&state, &config, 0), [HookStep::Heartbeat; 2]);
    assert!(respond(&mut state, &config, 0).contains(&Stage::Detaching));
    assert_eq!(hook_steps(&state, &config, 0), [HookStep::Complete; 2]);
    state.finish_hook(&state.hook_steps(&config, at(0))[0].0);
    state.hear(hook(AsgTerminate, "one"), at(1));
    assert_eq!(hook_steps(&state, &config, 1), [HookStep::Complete]);
}

#[test]
fn a_drain_that_cannot_finish_lets_its_hook_go_at_the_timeout() {
    let (mut state, config) = (booted(), Config::default());
    state.hear(hook(AsgTerminate, "one"), at(0));
    assert!(matches!(state.step(&config, at(0)), Step::Run(Stage::Cordoning, _)));
    assert_eq!(respond(&mut state, &config, 611), [Stage::PostDrain, Stage::Done]);
    assert_eq!(hook_steps(&state, &config, 611), [HookStep::Complete]);
}

#[test]
fn hooks_of_other_owners_are_left_alone() {
    let mut state = booted();
    let mut warming = hook(AsgLaunch, "warm");
    warming.hook.as_mut().unwrap().to_warm_pool = true;
    state.hear(warming, at(0));
    state.hear(hook(AsgLaunch, "ready"), at(0));
    assert_eq!(hook_steps(&state, &Config::default(), 0), [HookStep::AwaitReady]);
    assert_eq!(hook_steps(&state, &Config::default(), 601), [HookStep::Drop]);
    assert_eq!(
        hook_steps(&state, &config("lifecycle.hook_names = ['warm']"), 0),
        [HookStep::Complete]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn in_any_order_and_among_any_noise_the_earliest_deadline_rules(
        news in prop::collection::vec((0..4usize, 100..200i64, any::<bool>()), 1..80),
    ) {
        let mut state = booted();
        let mut earliest = None;
        for (number, (kind, deadline, from_queue)) in news.into_iter().enumerate() {
            let kind = [SpotInterruption, CapacityReservationInterruption, Rebalance, ScheduledMaintenance][kind];
            let notice = match kind {
                Rebalance => notice(kind, 0, None),
                ScheduledMaintenance => maintenance(&number.to_string(), "system-reboot", FORTNIGHT),
                _ => notice(kind, 0, Some(deadline)),
            };
            if kind.is_final() {
                earliest = Some(at(deadline).min(earliest.unwrap_or(Timestamp::MAX)));
            }
            if from_queue { state.hear(notice, at(10)) } else { state.observe(kind, &[notice], at(10)) }
        }
        prop_assert!(state.entries.len() <= MAX_ENTRIES);
        prop_assert_eq!(state.intent(&Config::default(), at(10)).and_then(|intent| intent.deadline), earliest);
    }
}

#[test]
fn a_cordon_that_keeps_failing_does_not_cost_the_pods_their_sigterm() {
    let (mut state, config) = (booted(), Config::default());
    state.hear(notice(SpotInterruption, 0, Some(120)), at(0));
    for second in [0, 10] {
        assert!(matches!(state.step(&config, at(second)), Step::Run(Stage::Cordoning, _)));
    }
    assert_eq!(respond(&mut state, &config, 11)[..2], [Stage::PreDrain, Stage::Evicting]);
}

#[test]
fn only_a_shutdown_that_powers_off_overrides_budgets() {
    let policy = |powers_off| {
        let (mut state, config) = (booted(), config(""));
        state.shutting_down = Some(Shutdown { since: at(100), powers_off });
        state.intent(&config, at(100)).unwrap().policy(&config, at(100))
    };
    assert_eq!(policy(true).deadline, Some(at(130)));
    let reboot = policy(false);
    assert_eq!(reboot.deadline, None);
    assert!(
        reboot.respect_budgets && reboot.respect_do_not_disrupt && reboot.respect_irreplaceable
    );
}
