//! The UDP socket, set up so that a whole fleet can find a restarted coordinator at once.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use quinn::{ConnectionId, ConnectionIdGenerator, EndpointConfig};
use ring::hmac;
use socket2::{Domain, Socket, Type};

use crate::Authority;

/// The default of about 200 KiB overflows when thousands of agents dial together. The kernel caps
/// this at `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 16 << 20;

pub(crate) fn bind(
    address: SocketAddr,
    server: quinn::ServerConfig,
    authority: &Authority,
) -> io::Result<quinn::Endpoint> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.bind(&address.into())?;

    // With the same reset key, a successor can tell an agent that its connection is dead, which
    // saves the agent from waiting out the idle timeout.
    let secret = hmac::Key::new(hmac::HMAC_SHA256, authority.key_pem().as_bytes());
    let derived = hmac::sign(&secret, b"drover stateless reset");
    let mut config =
        EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())));
    config.cid_generator(|| Box::new(RandomIds));
    quinn::Endpoint::new(config, Some(server), socket.into(), Arc::new(quinn::TokioRuntime))
}

/// quinn's own ids are keyed to one process, which then ignores those of its predecessor.
struct RandomIds;

impl ConnectionIdGenerator for RandomIds {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&fastrand::u64(..).to_be_bytes())
    }

    fn cid_len(&self) -> usize {
        size_of::<u64>()
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
