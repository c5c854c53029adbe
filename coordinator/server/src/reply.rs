//! The API server's answers to a write.

/// How often a write is tried when others keep changing the object.
pub(crate) const ATTEMPTS: usize = 8;

/// The answers to a write that are no error, because the next look at the object settles them.
pub(crate) enum Reply<T> {
    Done(T),
    Conflict,
    Gone,
}

pub(crate) fn classify<T>(reply: kube::Result<T>) -> kube::Result<Reply<T>> {
    match reply {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(Reply::Conflict),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Reply::Gone),
        reply => reply.map(Reply::Done),
    }
}
