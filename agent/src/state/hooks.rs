//! Which Auto Scaling lifecycle hooks the agent holds, and when each may be let go.

use drover_protocol::{LifecycleHook, NoticeKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use crate::config::Config;

/// Auto Scaling allows a group 50.
const MAX_HOOKS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldHook {
    pub kind: NoticeKind,
    pub hook: LifecycleHook,
    pub seen: Timestamp,
    done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookStep {
    Heartbeat,
    Complete,
    /// Heartbeat until the Node is Ready, then complete.
    AwaitReady,
    /// Stop, and let the hook's own timeout and default result decide.
    Drop,
}

impl State {
    /// A hook known from the configuration alone has no token, and gives way to one that has.
    pub(crate) fn hold_hook(&mut self, kind: NoticeKind, hook: LifecycleHook, now: Timestamp) {
        let held = HeldHook { kind, hook, seen: now, done: false };
        let room = self.hooks.len() < MAX_HOOKS;
        match self
            .hooks
            .iter_mut()
            .find(|known| (known.kind, &known.hook.name) == (kind, &held.hook.name))
        {
            Some(known) if held.hook.token.is_some() && known.hook.token != held.hook.token => {
                *known = held
            }
            None if room => self.hooks.push(held),
            _ => {}
        }
    }

    /// The configured hooks that a termination needs and that no message has told of.
    pub(crate) fn unheld_hooks(&self, config: &Config) -> Vec<String> {
        let terminating = self.open().any(|entry| entry.notice.kind == NoticeKind::AsgTerminate);
        let held = |name: &String| {
            self.hooks
                .iter()
                .any(|held| held.kind == NoticeKind::AsgTerminate && held.hook.name == *name)
        };
        config
            .lifecycle
            .hook_names
            .iter()
            .filter(|name| terminating && !held(name))
            .cloned()
            .collect()
    }

    pub(crate) fn hook_steps(&self, config: &Config, now: Timestamp) -> Vec<(HeldHook, HookStep)> {
        let step = |held: &HeldHook| {
            let names = &config.lifecycle.hook_names;
            let named = names.contains(&held.hook.name);
            if held.done
                || !(named || names.is_empty())
                || config.notices.ignore.contains(&held.kind)
            {
                return None;
            }
            let expired = now.duration_since(held.seen) > config.lifecycle.timeout.0;
            let step = match held.kind {
                // Whoever drains the node then completes the hook.
                NoticeKind::AsgTerminate if config.drain.cordon_only => return None,
                NoticeKind::AsgTerminate if self.is_drained() => HookStep::Complete,
                NoticeKind::AsgTerminate => HookStep::Heartbeat,
                // It will never be Ready, and such a hook usually guards someone else's set-up.
                _ if held.hook.to_warm_pool => named.then_some(HookStep::Complete)?,
                _ if expired => HookStep::Drop,
                _ => HookStep::AwaitReady,
            };
            Some((held.clone(), step))
        };
        self.hooks.iter().filter_map(step).collect()
    }

    pub(crate) fn finish_hook(&mut self, finished: &HeldHook) {
        for held in self.hooks.iter_mut().filter(|held| **held == *finished) {
            held.done = true;
        }
    }
}
