//! Tells when two actions are the same one, planned twice.

use super::{Action, WarmAction};

/// What is done, and to what. It reads as a phrase, and its verb names a metric's series.
pub type ActionKey = (&'static str, String);

const TERMINATE: &str = "terminate instance";

impl Action {
    pub(crate) fn key_of_termination(instance: &str) -> ActionKey {
        (TERMINATE, instance.to_owned())
    }

    /// Whether it is rightly needed several times in quick succession.
    pub fn is_status_update(&self) -> bool {
        matches!(self, Self::SetClaimStatus { .. } | Self::SetRolloutStatus { .. })
    }

    pub fn key(&self) -> ActionKey {
        let (verb, subject) = match self {
            Self::Launch { token, .. } => ("complete launch", token),
            Self::Register { node, .. } => ("label node", node),
            Self::AdmitDaemons { node } => ("admit daemons to node", node),
            Self::RestoreStartingTaint { node } => ("restore the starting taint of node", node),
            Self::AddTolerations { claim, .. } => ("give pods the toleration of claim", claim),
            Self::Reserve { node, .. } => ("reserve node", node),
            Self::RemoveStartupTaints { node } => ("open node", node),
            Self::SetDeletionCosts { .. } => {
                return ("set the deletion costs of", "pods".to_owned());
            }
            Self::Disrupt { claim, .. } => ("retire claim", claim),
            Self::CancelDisruption { claim, .. } => ("keep claim", claim),
            Self::TaintLeaving { node, leaves_load_balancers: false } => ("close node", node),
            Self::TaintLeaving { node, .. } => ("close and deregister node", node),
            Self::UntaintLeaving { node } => ("reopen node", node),
            Self::Drain { node, .. } => ("drain node", node),
            Self::MarkDeviceFault { node, .. } => ("mark the device fault of node", node),
            Self::ForgetNotice { claim, .. } => ("drop a notice from claim", claim),
            Self::RemoveOwner { claim } => ("remove the owner of claim", claim),
            Self::Terminate { instance, .. } => (TERMINATE, instance),
            Self::Reboot { instance, .. } => ("reboot instance", instance),
            Self::DeleteClaim { claim } => ("delete claim", claim),
            Self::Surge { namespace, deployment, .. } => {
                return ("restart deployment", format!("{namespace}/{deployment}"));
            }
            Self::RestartAgent { pod, .. } => ("update the agent of pod", pod),
            Self::MarkNext { node, .. } => ("mark node", node),
            Self::CreateRollout { name, .. } => ("create rollout", name),
            Self::SetRolloutStatus { rollout } => {
                return ("update the status of rollout", rollout.name().to_owned());
            }
            Self::DeleteRollout { name } => ("delete rollout", name),
            Self::TerminateOrphan { instance, .. } => ("terminate orphan", instance),
            Self::DeleteNode { node } => ("delete node", node),
            Self::SetClaimStatus { claim, .. } => ("update the status of claim", claim),
            Self::SetPoolStatus { pool, .. } => ("update the status of pool", pool),
            Self::PatchStatus(it) => {
                let namespace =
                    it.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
                return ("update the status of", format!("{:?} {namespace}{}", it.kind, it.name));
            }
            Self::Warm(WarmAction::Refill(it)) => ("refill the warm pool of", &it.pool),
            Self::Warm(WarmAction::Start { .. }) => return ("start", "warm instances".to_owned()),
            Self::Warm(WarmAction::Promote { .. }) => {
                return ("tag", "warm instances as nodes".to_owned());
            }
            Self::Warm(WarmAction::Discard { instance, .. }) => {
                ("terminate warm instance", instance)
            }
        };
        (verb, subject.clone())
    }
}
