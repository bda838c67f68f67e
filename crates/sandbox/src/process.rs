//! Child processes that cannot outlive their owner.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::until;

/// A process group that is killed when this value is dropped, or when this process dies in any way.
///
/// A small shell waits for the end of a pipe that only we hold. It is in a group of its own, so that a signal
/// meant for ours does not end it first.
pub(crate) struct Group {
    leader: Child,
    reaper: Child,
}

const REAPER: &str = r#"read -r _; kill -s KILL -- "-$1"; shift; rm -rf -- "$@" || { sleep 1; rm -rf -- "$@"; }"#;

impl Group {
    /// `scratch` is removed after the kill.
    pub fn new(scratch: &Path) -> Result<Arc<Self>> {
        let spawn = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            command.spawn().context("cannot start the sandbox's clean-up process")
        };
        let leader = spawn(&mut Command::new("cat"))?;
        let id = leader.id().to_string();
        let reaper = spawn(Command::new("/bin/sh").args(["-c", REAPER, "fleetpost-sandbox-reaper", &id]).arg(scratch))?;
        Ok(Arc::new(Self { leader, reaper }))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // `wait` closes the child's pipe first.
        let _ = self.reaper.wait();
        let _ = self.leader.wait();
    }
}

/// A program that can be started and stopped many times. Its output is appended to one log file.
pub struct Process {
    name: String,
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
    dir: PathBuf,
    log: PathBuf,
    child: Mutex<Option<Child>>,
    group: Arc<Group>,
}

/// What the processes of one fleet share.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub group: Arc<Group>,
    pub logs: PathBuf,
}

impl Launcher {
    /// Describes a process that will run in `dir`, without starting it.
    pub fn process(&self, name: &str, program: &Path, dir: &Path) -> Process {
        Process {
            name: name.to_owned(),
            program: program.to_owned(),
            args: Vec::new(),
            env: Vec::new(),
            dir: dir.to_owned(),
            log: self.logs.join(format!("{name}.log")),
            child: Mutex::new(None),
            group: self.group.clone(),
        }
    }
}

impl Process {
    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn envs(mut self, env: impl IntoIterator<Item = (&'static str, impl Into<OsString>)>) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name, value.into())));
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Starts the process, unless it is running.
    pub fn start(&self) -> Result<()> {
        if self.pid().is_some() {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.with_context(|| format!("cannot write {}", self.log.display()))?;
        let child = Command::new(&self.program)
            .args(&self.args)
            .envs(self.env.iter().cloned())
            // Everything here is on loopback, and none of it is in the pod that we may be running in.
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .env_remove("NO_PROXY")
            .env_remove("no_proxy")
            .env_remove("KUBERNETES_SERVICE_HOST")
            .current_dir(&self.dir)
            .process_group(self.group.leader.id().cast_signed())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        *self.child.lock() = Some(child);
        Ok(())
    }

    /// The process id, while it runs.
    pub fn pid(&self) -> Option<u32> {
        let mut child = self.child.lock();
        let child = child.as_mut()?;
        matches!(child.try_wait(), Ok(None)).then(|| child.id())
    }

    /// How the last run ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().as_mut()?.try_wait().ok()?
    }

    /// Fails, showing the end of the log, if the process has exited.
    pub fn ensure_alive(&self) -> Result<()> {
        match self.exit_status() {
            Some(status) => bail!("{} stopped ({status}). The end of its log:\n{}", self.name, self.log_tail(20)),
            None => Ok(()),
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(child) = self.child.lock().as_mut()
            && matches!(child.try_wait(), Ok(None))
        {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM);
        until(&format!("{} to stop", self.name), || async { Ok(self.pid().is_none()) }).await?;
        self.exit_status().with_context(|| format!("{} was never started", self.name))
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        if let Some(child) = self.child.lock().as_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// All that the process has printed, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        bail!("{program} failed ({})", output.status);
    }
    Ok(output.stdout)
}
