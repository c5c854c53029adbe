use std::fmt::Debug;

use ciborium::cbor;
use futures::executor::block_on;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::*;

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ExchangeError> {
    let frame = [&(body.len() as u32).to_be_bytes(), body].concat();
    block_on(read(&mut &frame[..]))
}

fn bytes(value: Result<ciborium::Value, ciborium::value::Error>) -> Vec<u8> {
    let mut body = Vec::new();
    ciborium::into_writer(&value.unwrap(), &mut body).unwrap();
    body
}

/// Released peers send these bytes, and must be able to read ours.
fn assert_golden<T: Serialize + DeserializeOwned + PartialEq + Debug>(message: T, golden: &[u8]) {
    assert_eq!(decode::<T>(golden).unwrap(), message);
    assert_eq!(ciborium::from_reader::<T, _>(golden).unwrap(), message);
    let frame = encode(&message).unwrap();
    assert_eq!(frame[..4], (golden.len() as u32).to_be_bytes());
    assert_eq!(frame[4..].escape_ascii().to_string(), golden.escape_ascii().to_string());
}

#[test]
fn a_relay_and_its_reply_keep_their_bytes() {
    let notice = Notice {
        deadline: "2031-03-04T10:02:00Z".parse().ok(),
        ..Notice::new(NoticeKind::SpotInterruption, "i-0abc".parse().unwrap())
    };
    assert_golden(
        AgentRequest::Relay { notice: Box::new(notice) },
        b"\xa2\x64type\x65relay\x66notice\xa3\x64kind\x71spot-interruption\
          \x6ainstanceId\x66i-0abc\x68deadline\x742031-03-04T10:02:00Z",
    );
    assert_golden(
        CoordinatorReply::Relayed { disposition: Disposition::Recorded },
        b"\xa2\x64type\x67relayed\x6bdisposition\x68recorded",
    );
}

#[test]
fn orders_keep_their_bytes() {
    assert_golden(
        CoordinatorRequest::Orders(Orders { generation: 7, read_queue: true }),
        b"\xa3\x64type\x66orders\x6ageneration\x07\x69readQueue\xf5",
    );
}

#[test]
fn an_enrolment_keeps_its_bytes() {
    let proof = enrolment::Proof {
        access_key_id: "AK".into(),
        date: "D".into(),
        session_token: Some("T".into()),
        signature: "S".into(),
    };
    assert_golden(
        AgentRequest::Enrol { csr: "C".into(), proof },
        b"\xa3\x64type\x65enrol\x63csr\x61C\x65proof\xa4\x6baccessKeyId\x62AK\x64date\x61D\
          \x6csessionToken\x61T\x69signature\x61S",
    );
}

#[test]
fn a_message_from_a_newer_peer_is_unknown_and_not_an_error() {
    let body = bytes(cbor!({"type" => "defragment", "depth" => [1, 2]}));
    assert_eq!(decode::<AgentRequest>(&body).unwrap(), AgentRequest::Unknown);
    assert_eq!(decode::<CoordinatorRequest>(&body).unwrap(), CoordinatorRequest::Unknown);
}

#[test]
fn a_status_from_a_newer_agent_keeps_what_is_known() {
    let body = bytes(cbor!({
        "type" => "status", "nodeName" => "b1", "mood" => {"calm" => true},
        "notices" => [{"kind" => "meteor", "instanceId" => "i-0abc", "size" => 3}],
        "drain" => {"phase" => "evicting", "reason" => "spot", "podsLeft" => 2},
    }));
    let AgentRequest::Status(status) = decode(&body).unwrap() else { panic!() };
    assert_eq!(status.node_name.as_deref().unwrap(), "b1");
    assert_eq!(status.notices[0].kind, NoticeKind::Unknown);
    assert_eq!(status.drain.unwrap().pods_left, 2);
}

#[test]
fn an_oversized_frame_is_refused_from_its_length_alone() {
    let outcome = block_on(read::<AgentRequest>(&mut &[0xff; 4][..]));
    assert!(matches!(outcome, Err(ExchangeError::TooLarge(_))));
    assert!(matches!(encode(&"x".repeat(MAX_FRAME)), Err(ExchangeError::TooLarge(_))));
}

#[test]
fn deep_nesting_is_malformed_and_does_not_overflow_the_stack() {
    let body = [b"\xa2\x64type\x66status\x61x".as_slice(), &[0x81; 100_000], &[0]].concat();
    assert!(matches!(decode::<AgentRequest>(&body), Err(ExchangeError::Malformed(_))));
}

/// One of each message of version 0.1, with every field set: a line each, its type and its frame in hex.
const RELEASED: &str = include_str!("../../tests/frozen/frames.txt");

fn released() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let lines = RELEASED.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(kind, frame)| (kind, hex::decode(frame).unwrap()))
}

/// What the second library reads in the frame, after it has been through the type.
fn through<T: Serialize + DeserializeOwned>(frame: &[u8]) -> Option<ciborium::Value> {
    let message: T = block_on(read(&mut &*frame)).ok()?;
    Some(ciborium::from_reader(&encode(&message).ok()?[4..]).unwrap())
}

/// A later version may add fields.
fn includes(whole: &ciborium::Value, part: &ciborium::Value) -> bool {
    use ciborium::Value::{Array, Map};
    match (whole, part) {
        (Map(whole), Map(part)) => part
            .iter()
            .all(|(key, old)| whole.iter().any(|(it, new)| it == key && includes(new, old))),
        (Array(whole), Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(new, old)| includes(new, old))
        }
        _ => whole == part,
    }
}

#[test]
fn every_released_message_is_read_and_written_whole() {
    for (kind, frame) in released() {
        let written = match kind {
            "AgentRequest" => through::<AgentRequest>(&frame),
            "AgentReply" => through::<AgentReply>(&frame),
            "CoordinatorRequest" => through::<CoordinatorRequest>(&frame),
            _ => through::<CoordinatorReply>(&frame),
        };
        let frozen = ciborium::from_reader(&frame[4..]).unwrap();
        assert!(
            written.as_ref().is_some_and(|it| includes(it, &frozen)),
            "{frozen:?} became {written:?}"
        );
    }
}

#[test]
fn fuzz_frames() {
    let bodies: Vec<_> = released().map(|(_, frame)| frame[4..].to_vec()).collect();
    drover_fuzz::fuzz(3000, &bodies, |body| {
        let frame = [&(body.len() as u32).to_be_bytes(), body].concat();
        let readers = [
            through::<AgentRequest>,
            through::<AgentReply>,
            through::<CoordinatorRequest>,
            through::<CoordinatorReply>,
        ];
        readers.iter().filter_map(|read| read(&frame)).count() > 0
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_status_cut_short_anywhere_is_malformed(cut in any::<prop::sample::Index>()) {
        let frame = encode(&AgentRequest::Status(Box::default())).unwrap();
        let body = &frame[4..];
        let outcome = decode::<AgentRequest>(&body[..cut.index(body.len())]);
        prop_assert!(matches!(outcome, Err(ExchangeError::Malformed(_))));
    }
}
