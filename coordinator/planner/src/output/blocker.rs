//! What keeps a node from being disrupted.

use jiff::Timestamp;

use drover_api::disruption::Reason;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    #[error("the pool's windows and budgets allow no {reason} node to go{}", until(.opens))]
    OutsideWindow { reason: Reason, opens: Option<Timestamp> },
    #[error("a schedule of the pool cannot be read; see its ValidationSucceeded condition")]
    Unreadable,
    #[error("the pool's budget of {0} is taken up by nodes that are leaving or not ready")]
    BudgetSpent(usize),
    #[error("{0} is marked do-not-disrupt")]
    DoNotDisrupt(String),
    #[error("PodDisruptionBudget {budget} allows no eviction of pod {pod}")]
    PodBudget { budget: String, pod: String },
    #[error(
        "pod {0} is under more than one PodDisruptionBudget, so it cannot be evicted; leave it under one"
    )]
    SeveralPodBudgets(String),
    #[error("pod {0} has no controller, so it would not come back")]
    Unowned(String),
    #[error("pod {0} tolerates drover.dev/leaving, so its successor could come straight back")]
    WouldReturn(String),
    #[error("the last try was called off, and the next is at {until:.0}: {why}")]
    CalledOff { why: String, until: Timestamp },
    #[error("{0}")]
    NoRoom(String),
    #[error("the pool is at its limits, so its nodes are replaced one at a time")]
    AtLimits,
    #[error("disruption is paused {}: {reason}", .until.map_or("until `drover resume`".to_owned(), |it| format!("until {it:.0}")))]
    Paused { reason: String, until: Option<Timestamp> },
    #[error("{0}")]
    UnreadableObject(String),
    #[error("traffic is shifted away from its zone, {0}")]
    ZonalShift(String),
    #[error("its pool is gone")]
    NoPool,
}

fn until(opens: &Option<Timestamp>) -> String {
    opens.map_or(" at any time".to_owned(), |opens| format!(" until {opens:.0}"))
}
