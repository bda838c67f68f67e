//! A fleet that outlasts the command that started it.
//!
//! A supervisor process owns the fleet. For as long as it lives it holds a lock on a file that contains its id, so
//! that id is never taken for a stranger's.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, setsid};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::fleet::{LOGS, STATE};
use crate::{Fleet, Options, binaries, until};

/// Also marks a folder as a sandbox's.
const LOCK: &str = "sandbox.lock";
const KUBECTL: &str = "kubectl";
const READY: &str = "ready";

/// Starts a supervisor, as `fleetpost sandbox supervise`, and returns when its members have joined.
pub async fn up(fleetpost: &Path, members: usize, dir: &Path) -> Result<()> {
    binaries::prepare()?;
    let mut supervisor = Command::new(fleetpost)
        .args(["sandbox", "supervise", "--members", &members.to_string(), "--dir"])
        .arg(dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start the supervisor")?;
    let mut lines = BufReader::new(supervisor.stdout.take().context("no pipe from the supervisor")?).lines();
    let mut complaint = Vec::new();
    while let Some(line) = lines.next_line().await? {
        if line == READY {
            return Ok(());
        }
        complaint.push(line);
    }
    let status = supervisor.wait().await?;
    ensure!(!complaint.is_empty(), "the sandbox was stopped while it was starting ({status})");
    bail!(complaint.join("\n"))
}

/// The supervisor: runs a fleet until SIGTERM. It tells [`up`] on stdout that it is ready, or why it is not.
pub async fn supervise(fleetpost: PathBuf, members: usize, dir: &Path) -> Result<()> {
    let outcome = run(fleetpost, members, dir).await;
    if let Err(error) = &outcome {
        let _ = writeln!(io::stdout(), "{error:#}");
    }
    outcome
}

async fn run(fleetpost: PathBuf, members: usize, dir: &Path) -> Result<()> {
    // Closing the terminal must not end the sandbox.
    let _ = setsid();
    let mut terminate = signal(SignalKind::terminate())?;
    let _lock = claim(dir, members)?;

    // If `up` is interrupted, nobody is told of this sandbox, so it must not stay.
    let (sender, up_ended) = oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().read(&mut [0])));

    let options = Options { dir: Some(dir.to_owned()), ..Options::new(fleetpost, members) };
    let outcome = async {
        std::os::unix::fs::symlink(binaries::locate(KUBECTL)?, dir.join(KUBECTL))?;
        let _fleet = tokio::select! {
            fleet = Fleet::start(&options) => fleet?,
            _ = up_ended => return Ok(()),
            _ = terminate.recv() => return Ok(()),
        };
        writeln!(io::stdout(), "{READY}")?;
        terminate.recv().await;
        Ok(())
    }
    .await;
    outcome.and(remove_files(dir, members))
}

/// Stops the sandbox in `dir`, and says whether one was running. Its logs stay.
pub async fn down(dir: &Path) -> Result<bool> {
    let lock = match File::open(dir.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        lock => lock.with_context(|| format!("cannot read {}", dir.join(LOCK).display()))?,
    };
    let running = !try_lock(&lock)?;
    if running {
        until("the supervisor's id", || async { Ok(recorded(dir).is_some()) }).await?;
        let pid = recorded(dir).and_then(|(pid, _)| Pid::from_raw(pid)).context("the supervisor left no id")?;
        kill_process(pid, Signal::TERM).context("cannot stop the supervisor")?;
        until("the sandbox to stop", || async { try_lock(&lock) }).await?;
    }
    // A supervisor that was killed has left its files.
    if let Some((_, members)) = recorded(dir) {
        remove_files(dir, members)?;
    }
    Ok(running)
}

/// Takes `dir` for a new sandbox, without overwriting anything that is not a sandbox's.
fn claim(dir: &Path, members: usize) -> Result<File> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let ensure_free = |paths: Vec<PathBuf>| match paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => bail!("{} is in the way; choose another --dir", path.display()),
        None => Ok(()),
    };
    if !dir.join(LOCK).exists() {
        ensure_free([files(dir, members), vec![dir.join(LOGS), dir.join(STATE)]].concat())?;
    }
    let lock = File::options().create(true).append(true).open(dir.join(LOCK));
    let mut lock = lock.with_context(|| format!("cannot write in {}", dir.display()))?;
    ensure!(
        try_lock(&lock)?,
        "a sandbox is running in {0}; stop it with: fleetpost sandbox down --dir {0}",
        dir.display()
    );

    if let Some((_, members)) = recorded(dir) {
        remove_files(dir, members)?;
    }
    ensure_free(files(dir, members))?;
    for folder in [LOGS, STATE] {
        let _ = fs::remove_dir_all(dir.join(folder));
    }
    writeln!(lock, "{} {members}", std::process::id())?;
    Ok(lock)
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// The id and the member count of the supervisor whose files are in `dir`.
fn recorded(dir: &Path) -> Option<(i32, usize)> {
    let record = fs::read_to_string(dir.join(LOCK)).ok()?;
    let (pid, members) = record.strip_suffix('\n')?.split_once(' ')?;
    Some((pid.parse().ok()?, members.parse().ok()?))
}

fn files(dir: &Path, members: usize) -> Vec<PathBuf> {
    let kubeconfigs = (1..=members).map(|number| format!("member-{number}.kubeconfig"));
    kubeconfigs.chain(["hub.kubeconfig".to_owned(), KUBECTL.to_owned()]).map(|name| dir.join(name)).collect()
}

/// Removes a stopped sandbox's files, and the record that says that they are its own.
fn remove_files(dir: &Path, members: usize) -> Result<()> {
    for file in files(dir, members) {
        let _ = fs::remove_file(file);
    }
    Ok(File::options().write(true).open(dir.join(LOCK))?.set_len(0)?)
}
