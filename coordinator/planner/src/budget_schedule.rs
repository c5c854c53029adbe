//! How many of a pool's nodes its windows and budgets let go at a given time.

use drover_api::disruption::{Budget, Disruption, Reason, Window};
use drover_api::schedule::Schedule;
use jiff::Timestamp;

/// Bounds the search for the next opening. With changes every hour it still covers a week.
const CHANGES_TO_SEARCH: usize = 200;

/// A pool's windows and budgets, read once.
pub struct BudgetSchedule {
    budgets: Vec<(Budget, Option<Schedule>)>,
    windows: Vec<(Window, Schedule)>,
    /// One unreadable schedule stops every reason, as nobody can say what it was meant to forbid.
    unreadable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllowedDisruptions {
    /// This many at once, those already leaving or not ready included.
    Nodes(usize),
    OutsideWindow,
    Unreadable,
}

impl AllowedDisruptions {
    pub fn nodes(self) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::OutsideWindow | Self::Unreadable => 0,
        }
    }
}

impl BudgetSchedule {
    pub fn new(policy: &Disruption) -> Self {
        let budgets =
            policy.effective_budgets().into_iter().map(|it| it.period().map(|period| (it, period)));
        let windows =
            policy.windows.iter().map(|it| it.period().map(|period| (it.clone(), period)));
        match (budgets.collect(), windows.collect()) {
            (Ok(budgets), Ok(windows)) => Self { budgets, windows, unreadable: false },
            _ => Self { budgets: Vec::new(), windows: Vec::new(), unreadable: true },
        }
    }

    /// For a pool of `nodes` nodes, and never more than that.
    pub fn allowance(&self, reason: Reason, nodes: usize, at: Timestamp) -> AllowedDisruptions {
        if self.unreadable {
            return AllowedDisruptions::Unreadable;
        }
        let mut windows = self.windows(reason).peekable();
        if windows.peek().is_some() && !windows.any(|window| window.is_open(at)) {
            return AllowedDisruptions::OutsideWindow;
        }
        let budgets = self.budgets.iter().filter(|(budget, _)| reason.is_among(&budget.reasons));
        let in_force =
            budgets.filter(|(_, period)| period.as_ref().is_none_or(|period| period.is_open(at)));
        AllowedDisruptions::Nodes(
            in_force.map(|(budget, _)| budget.nodes.of(nodes)).fold(nodes, usize::min),
        )
    }

    pub fn windows(&self, reason: Reason) -> impl Iterator<Item = &Schedule> {
        self.windows
            .iter()
            .filter(move |(window, _)| reason.is_among(&window.reasons))
            .map(|(_, period)| period)
    }

    /// The first moment after `at` when a window or budget begins or ends.
    pub fn next_change(&self, at: Timestamp) -> Option<Timestamp> {
        let budgets = self.budgets.iter().filter_map(|(_, period)| period.as_ref());
        let edges =
            budgets.chain(self.windows.iter().map(|(_, period)| period)).flat_map(|period| {
                let length = period.duration();
                [
                    period.next_start(at),
                    period.next_start(length.before(at)).map(|start| length.after(start)),
                ]
            });
        edges.flatten().min()
    }

    /// The first moment from `at` on when at least one node may go.
    pub fn next_opening(&self, reason: Reason, nodes: usize, at: Timestamp) -> Option<Timestamp> {
        let mut moments =
            std::iter::successors(Some(at), |at| self.next_change(*at)).take(CHANGES_TO_SEARCH);
        moments.find(|at| self.allowance(reason, nodes.max(1), *at).nodes() > 0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn budget_schedule(policy: serde_json::Value) -> BudgetSchedule {
        BudgetSchedule::new(&serde_json::from_value(policy).unwrap())
    }

    /// In the order of [`Reason::ALL`].
    fn allowed(budget_schedule: &BudgetSchedule, nodes: usize, at: &str) -> [usize; 4] {
        Reason::ALL
            .map(|reason| budget_schedule.allowance(reason, nodes, at.parse().unwrap()).nodes())
    }

    const TUESDAY: &str = "2027-01-05T12:00Z";

    #[test]
    fn the_default_is_a_tenth_rounded_up_and_any_budget_replaces_it() {
        assert_eq!(allowed(&budget_schedule(json!({})), 11, TUESDAY), [2; 4]);
        assert_eq!(allowed(&budget_schedule(json!({"budgets": []})), 11, TUESDAY), [11; 4]);
        let budgets = json!({"budgets": [{"nodes": "3", "reasons": ["Drifted", "Empty"]}, {"nodes": 50}, {"nodes": "5%", "reasons": ["Empty"]}]});
        assert_eq!(allowed(&budget_schedule(budgets), 11, TUESDAY), [3, 1, 11, 11]);
    }

    #[test]
    fn budgets_for_nights_and_weekends_leave_working_hours_and_early_monday() {
        let budget_schedule = budget_schedule(json!({"budgets": [
            {"nodes": "10%"},
            {"nodes": "0", "schedule": "0 16 * * mon-fri", "duration": "16h"},
            {"nodes": "0", "schedule": "0 0 * * sat-sun", "duration": "24h"},
        ]}));
        let drifted = ["2027-01-03T12:00Z", TUESDAY, "2027-01-05T03:00Z", "2027-01-04T03:00Z"]
            .map(|at| allowed(&budget_schedule, 100, at)[0]);
        assert_eq!(drifted, [0, 10, 0, 10]);
        let opening = budget_schedule.next_opening(
            Reason::Drifted,
            100,
            "2027-01-01T17:00Z".parse().unwrap(),
        );
        assert_eq!(opening, "2027-01-04T00:00Z".parse().ok());
    }

    #[test]
    fn a_window_confines_only_the_reasons_that_it_names() {
        let window = json!({"schedule": "0 2 * * sat", "duration": "1h", "timeZone": "Europe/Berlin", "reasons": ["Drifted", "Expired"]});
        let budget_schedule = budget_schedule(json!({"windows": [window]}));
        assert_eq!(allowed(&budget_schedule, 20, TUESDAY), [0, 2, 2, 0]);
        assert_eq!(allowed(&budget_schedule, 20, "2027-01-09T01:30Z"), [2; 4]);
    }

    #[test]
    fn one_unreadable_schedule_stops_everything() {
        let budget_schedule = budget_schedule(
            json!({"budgets": [{"nodes": "1", "reasons": ["Empty"], "schedule": "soon", "duration": "1h"}]}),
        );
        assert_eq!(allowed(&budget_schedule, 20, TUESDAY), [0; 4]);
    }
}
