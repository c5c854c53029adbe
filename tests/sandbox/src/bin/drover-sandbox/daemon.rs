//! A sandbox that is left up. Later commands pass their arguments to it over a Unix socket.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;
use drover_sandbox::{PATIENCE, Sandbox, Settings, cache_folder, wait_within};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::{Cli, Command};

/// A queue message of 1 MiB is the longest argument that means anything.
const LONGEST_REQUEST: u64 = 2 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What to print, or why the command failed.
type Answer = Result<String, String>;

/// The folder of the one sandbox that the commands speak of.
pub struct Home(PathBuf);

/// A daemon that is still starting. It is killed if its starter gives up or is interrupted.
struct Starting(Option<Child>);

impl Drop for Starting {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Home {
    pub fn new(chosen: Option<PathBuf>) -> Result<Self> {
        let folder =
            chosen.map_or_else(|| cache_folder().map(|cache| cache.join("sandbox")), Ok)?;
        Ok(Self(std::path::absolute(folder)?))
    }

    fn state(&self) -> PathBuf {
        self.0.join("sandbox.state")
    }

    fn socket(&self) -> PathBuf {
        self.state().join("control")
    }

    fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// The folder may be the user's own, so a file that is not one of our links stays.
    fn remove_files(&self) {
        let _ = fs::remove_dir_all(self.state());
        for link in [self.kubeconfig(), self.logs()] {
            if fs::read_link(&link).is_ok_and(|target| target.starts_with(self.state())) {
                let _ = fs::remove_file(link);
            }
        }
    }

    fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    /// Held for as long as a sandbox is starting or up here.
    fn lock(&self) -> Result<File> {
        let folder = self.0.display();
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.with_context(|| format!("cannot make {folder}; choose another with --dir"))?;
        let lock = File::create(self.0.join("sandbox.lock"))?;
        lock.try_lock().with_context(|| {
            format!("a sandbox is already up in {folder}; run `drover-sandbox down`, or choose another --dir")
        })?;
        Ok(lock)
    }

    /// Runs this same command with `--foreground`, out of the terminal's reach.
    pub async fn detach(&self) -> Result<()> {
        drop(self.lock()?);
        eprintln!("Starting etcd, Kubernetes, the AWS stand-in and the coordinator...");
        let (log, mut arguments) = (self.0.join("sandbox.log"), arguments());
        let end_of_own =
            arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
        arguments.insert(end_of_own, "--foreground".into());
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(&arguments[1..]).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut starting = Starting(Some(command.spawn()?));
        wait_within(4 * PATIENCE, "the sandbox to start", async || {
            if let Some(child) = &mut starting.0
                && child.try_wait()?.is_some()
            {
                return Ok(Err(anyhow!(
                    "the sandbox did not start:\n{}",
                    fs::read_to_string(&log)?
                )));
            }
            UnixStream::connect(self.socket()).await?;
            Ok(Ok(()))
        })
        .await??;
        starting.0 = None;
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        let (kubeconfig, logs) = (self.kubeconfig(), self.logs());
        eprintln!(
            "The sandbox is up until `drover-sandbox down`. Its logs are in {}.",
            logs.display()
        );
        eprintln!("Set KUBECONFIG to this file, then try `kubectl apply -f examples/demo`:");
        println!("{}", kubeconfig.display());
    }

    pub async fn serve(&self, settings: Settings) -> Result<()> {
        let lock = self.lock()?;
        // A sandbox that was killed has left its files.
        self.remove_files();
        fs::create_dir(self.state())?;
        let sandbox = Sandbox::start(Settings { parent_folder: self.state(), ..settings }).await?;
        for (target, link) in
            [(sandbox.cluster.kubeconfig(), self.kubeconfig()), (&sandbox.logs(), self.logs())]
        {
            let linked = std::os::unix::fs::symlink(target, &link);
            linked.with_context(|| {
                format!("cannot make {}; choose an empty --dir", link.display())
            })?;
        }
        let listener =
            UnixListener::bind(self.socket()).context("cannot listen; choose a shorter --dir")?;
        self.announce();
        loop {
            let (mut stream, _) = listener.accept().await?;
            let answer = match read_command(&mut stream).await {
                Ok(Command::Down) => {
                    sandbox.discard();
                    self.remove_files();
                    drop(lock);
                    return send(&mut stream, &Answer::Ok(String::new())).await;
                }
                Ok(Command::Show) => Ok(sandbox.describe().await),
                Ok(Command::Calls) => Ok(format!("{}\n", json!(sandbox.aws.calls("*")))),
                Ok(Command::Machine { instance }) => {
                    sandbox.machine_settings(&instance).await.map(|it| format!("{it}\n"))
                }
                Ok(Command::Inject(fault)) => fault.inject(&sandbox).await.map(|()| String::new()),
                Ok(Command::Up(_) | Command::Demo) => continue,
                Err(error) => Err(error),
            };
            let _ = send(&mut stream, &answer.map_err(|error| format!("{error:#}"))).await;
        }
    }

    /// Has the sandbox that is up carry out this command.
    pub async fn forward(&self) -> Result<()> {
        let Ok(mut stream) = UnixStream::connect(self.socket()).await else {
            bail!("no sandbox is up in {}; start one with `drover-sandbox up`", self.0.display());
        };
        send(&mut stream, &arguments()).await?;
        let mut answer = Vec::new();
        timeout(2 * PATIENCE, stream.read_to_end(&mut answer))
            .await
            .context("the sandbox does not answer")??;
        print!("{}", serde_json::from_slice::<Answer>(&answer)?.map_err(|error| anyhow!(error))?);
        Ok(())
    }
}

fn arguments() -> Vec<String> {
    std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect()
}

async fn send(stream: &mut UnixStream, message: &impl serde::Serialize) -> Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    Ok(stream.shutdown().await?)
}

async fn read_command(stream: &mut UnixStream) -> Result<Command> {
    let mut request = Vec::new();
    timeout(REQUEST_TIMEOUT, stream.take(LONGEST_REQUEST).read_to_end(&mut request)).await??;
    Ok(Cli::try_parse_from(serde_json::from_slice::<Vec<String>>(&request)?)?.command)
}
