//! `drover snapshot`: what the planner sees, for `drover plan -f` to replay.

use anyhow::Result;
use drover_explain::SnapshotFile;
use jiff::Timestamp;

use crate::connect::{Target, block_on};
use crate::coordinator::Coordinator;
use crate::mirror::Mirror;
use crate::observe::without_coordinator;
use crate::terminal::print_verbatim;

pub(crate) fn run(target: &Target) -> Result<()> {
    block_on(async {
        let client = target.connect().await?;
        // It is passed on as it came, because the coordinator may be newer than this program.
        let asked = async {
            Coordinator::reach(target, &client, target.namespace.as_deref(), 0)
                .await?
                .ask_text(&["snapshot"])
                .await
        };
        match asked.await {
            Ok(text) => print_verbatim(&text),
            Err(why) => {
                let observed = without_coordinator(Mirror::new(&client, false), &why).await?;
                print_verbatim(&serde_json::to_string(&SnapshotFile::new(
                    &observed.snapshot,
                    Timestamp::now(),
                ))?)
            }
        }
    })
}
