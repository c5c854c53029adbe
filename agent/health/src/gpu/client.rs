//! The agent's end of the NVML child. Every wait has a deadline, and there is never more than one
//! child: one that a wedged driver keeps from dying is waited for, not joined by another.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use super::sample::{Message, Nvidia};

/// More distinct Xids than this between two looks are a storm, which the kernel log shows too.
const MAX_XIDS: usize = 256;

/// How to start a process that calls [`serve_nvml`](crate::serve_nvml). The library's path is
/// added as the last argument.
#[derive(Clone, Debug)]
pub struct NvmlCommand {
    program: PathBuf,
    args: Vec<OsString>,
}

impl NvmlCommand {
    /// The running program with these arguments, even after an upgrade has replaced its file.
    pub fn this_program(args: &[&str]) -> Self {
        Self { program: "/proc/self/exe".into(), args: args.iter().map(OsString::from).collect() }
    }
}

#[derive(Debug)]
pub(super) enum Answer {
    Complete(Nvidia),
    /// What came before the deadline, and the GPU that was being read.
    Stalled(Option<(Nvidia, u32)>),
    Unavailable(String),
}

struct Running {
    child: Child,
    requests: ChildStdin,
    messages: Lines<BufReader<ChildStdout>>,
}

pub(super) struct Client {
    command: NvmlCommand,
    /// For each GPU's answer.
    deadline: Duration,
    running: Option<Running>,
    killed: Option<Child>,
    /// The GPU after the one that last stalled, so that this one hides no other for long.
    first: u32,
    /// By PCI address.
    pub xids: BTreeSet<(String, u64)>,
}

impl Client {
    pub(super) fn new(command: NvmlCommand, deadline: Duration) -> Self {
        Self { command, deadline, running: None, killed: None, first: 0, xids: BTreeSet::new() }
    }

    pub(super) async fn ask(&mut self, library: &Path) -> Answer {
        if let Some(killed) = &mut self.killed {
            if timeout(self.deadline, killed.wait()).await.is_err() {
                return Answer::Stalled(None);
            }
            self.killed = None;
        }
        let answer = match self.request(library).await {
            Ok(()) => self.collect().await,
            Err(error) => Answer::Unavailable(format!("cannot run the NVML process: {error}")),
        };
        if !matches!(answer, Answer::Complete(_)) {
            self.stop();
        }
        answer
    }

    /// Ends the child, which lets go of the driver.
    pub(super) fn stop(&mut self) {
        if let Some(Running { mut child, .. }) = self.running.take() {
            child.start_kill().ok();
            self.killed = Some(child);
        }
    }

    /// Returns when an Xid has come. With no child, it never does.
    pub(super) async fn wait_for_xid(&mut self) {
        while self.xids.is_empty() {
            if self.receive().await.is_none() {
                self.stop();
                std::future::pending::<()>().await;
            }
        }
    }

    async fn request(&mut self, library: &Path) -> io::Result<()> {
        let running = match self.running.take() {
            Some(running) => running,
            None => self.spawn(library)?,
        };
        let running = self.running.insert(running);
        // A child that has already left has said why, or `collect` says that it did not.
        running.requests.write_all(format!("{}\n", self.first).as_bytes()).await.ok();
        Ok(())
    }

    fn spawn(&self, library: &Path) -> io::Result<Running> {
        let mut command = Command::new(&self.command.program);
        command.arg0("drover-agent").args(&self.command.args).arg(library);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (requests, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Running { child, requests, messages: BufReader::new(output).lines() })
    }

    async fn collect(&mut self) -> Answer {
        let mut nvidia: Option<Nvidia> = None;
        loop {
            match (timeout(self.deadline, self.receive_answer()).await, &mut nvidia) {
                (Ok(Some(Message::Driver { version, count })), _) => {
                    nvidia = Some(Nvidia { driver_version: version, count, gpus: Vec::new() });
                }
                (Ok(Some(Message::Gpu(gpu))), Some(nvidia)) => nvidia.gpus.push(*gpu),
                (Ok(Some(Message::Unavailable(why))), _) => {
                    return Answer::Unavailable(format!("NVML does not start: {why}"));
                }
                (Ok(_), _) => {
                    return Answer::Unavailable(
                        "the NVML process ended without an answer".to_owned(),
                    );
                }
                (Err(_), _) => {
                    return Answer::Stalled(nvidia.map(|nvidia| self.skip_stalled(nvidia)));
                }
            }
            if let Some(mut nvidia) =
                nvidia.take_if(|nvidia| nvidia.gpus.len() >= nvidia.count as usize)
            {
                nvidia.gpus.sort_by_key(|gpu| gpu.index);
                return Answer::Complete(nvidia);
            }
        }
    }

    fn skip_stalled(&mut self, mut nvidia: Nvidia) -> (Nvidia, u32) {
        let next = nvidia.gpus.last().map_or(self.first, |gpu| gpu.index + 1);
        let stalled = if next < nvidia.count { next } else { 0 };
        self.first = stalled + 1;
        nvidia.gpus.sort_by_key(|gpu| gpu.index);
        (nvidia, stalled)
    }

    async fn receive_answer(&mut self) -> Option<Message> {
        loop {
            match self.receive().await? {
                Message::Xid { .. } => {}
                answer => return Some(answer),
            }
        }
    }

    /// The next message, with any Xid noted. `None` once the child has gone.
    async fn receive(&mut self) -> Option<Message> {
        loop {
            let line = self.running.as_mut()?.messages.next_line().await.ok()??;
            // The library prints warnings of its own.
            let Ok(message) = serde_json::from_str(&line) else {
                continue;
            };
            if let Message::Xid { address, code } = &message
                && self.xids.len() < MAX_XIDS
            {
                self.xids.insert((address.clone(), *code));
            }
            return Some(message);
        }
    }
}
