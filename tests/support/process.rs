//! A child process that cannot outlive the test that started it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

const LOG_LINES_ON_FAILURE: usize = 25;

pub struct Process {
    child: Child,
    /// Kills the child when its stdin closes, which happens even if the test is itself killed.
    watchdog: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with its output appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        let spawned = command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let child = spawned.unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}. scripts/test-cluster installs it", command.get_program())
        });
        let watchdog = Command::new("sh")
            .args(["-c", "read -r _; kill -KILL $0", &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { child, watchdog, log: log.into() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal by its name, such as "TERM" or "STOP".
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", "kill -s $0 $1", name, &self.id().to_string()]).status();
        assert!(sent.unwrap().success());
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            // The id may be someone else's from now on.
            self.watchdog.kill().unwrap();
        }
        status
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.exit_status(), None, "it has exited; see {}", self.log.display());
    }

    pub async fn exited(&mut self) -> ExitStatus {
        super::eventually("the process to exit", async || self.exit_status()).await
    }

    pub fn kill(&mut self) {
        for process in [&mut self.watchdog, &mut self.child] {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// A figure of Linux's `/proc/PID/status`, such as "VmRSS" or "VmHWM".
    pub fn memory_bytes(&self, figure: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("--- the end of {}\n{}", self.log.display(), last.join("\n"));
        }
    }
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
