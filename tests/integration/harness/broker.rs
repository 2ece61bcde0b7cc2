//! A `penstock serve` process with a directory of its own. Dropping it kills the process and removes the directory.

use super::{Client, PATIENCE, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc, OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
};
use tempfile::TempDir;

/// Small extents make tests roll them; the group settings spare tests a wait and fifty partitions.
const DEFAULTS: &[&str] = &[
    "listeners=PLAINTEXT://127.0.0.1:0",
    "shards=2",
    "store.extent.bytes=1048576",
    "group.initial.rebalance.delay.ms=0",
    "offsets.topic.num.partitions=4",
];

pub struct Broker {
    home: TempDir,
    settings: BTreeMap<String, String>,
    limit: Option<String>,
    running: Option<(Child, SocketAddr)>,
    admin_address: Arc<OnceLock<SocketAddr>>,
}

/// A broker that exited without serving.
#[derive(Debug)]
pub struct Refusal {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Broker {
    /// Starts a broker with `key=value` settings on top of the defaults above.
    #[track_caller]
    pub fn start(settings: &[&str]) -> Self {
        let mut broker = Self::prepare(settings);
        broker.launch();
        broker
    }

    /// Like `start`, but the process waits for `launch`.
    pub fn prepare(settings: &[&str]) -> Self {
        // Under the target directory, because /tmp may be a file system without direct I/O.
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let data = format!("log.dirs={}", home.path().join("data").display());
        let mut broker =
            Self { home, settings: BTreeMap::new(), limit: None, running: None, admin_address: Arc::default() };
        for setting in DEFAULTS.iter().chain(&[data.as_str()]).chain(settings) {
            broker.set(setting);
        }
        broker
    }

    /// Changes a `key=value` setting for the next launch.
    pub fn set(&mut self, setting: &str) {
        let (key, value) = setting.split_once('=').expect("a setting is key=value");
        self.settings.insert(key.to_owned(), value.to_owned());
    }

    pub fn unset(&mut self, key: &str) {
        self.settings.remove(key);
    }

    /// Gives the next launches these arguments of `ulimit`.
    pub fn limit(&mut self, arguments: &str) {
        self.limit = Some(format!("ulimit {arguments} && "));
    }

    /// Starts the process and waits until it serves. Each launch listens on a new port.
    #[track_caller]
    pub fn launch(&mut self) {
        if let Err(refusal) = self.try_launch() {
            panic!("the broker did not start: {}", refusal.status);
        }
    }

    /// Starts the process and does not wait, since a node of a cluster may need the others before it serves.
    pub fn launch_at(&mut self, address: SocketAddr) {
        self.running = Some((self.spawn(Stdio::null()), address));
    }

    /// A command of the binary, with this broker's settings.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!(r#"{}exec "$0" "$@""#, self.limit.as_deref().unwrap_or_default())])
            .arg(env!("CARGO_BIN_EXE_penstock"))
            .args(words)
            .args(self.settings.iter().flat_map(|(key, value)| ["--override".to_owned(), format!("{key}={value}")]))
            .current_dir(self.home.path())
            .stdin(Stdio::null());
        command
    }

    fn spawn(&self, stdout: Stdio) -> Child {
        assert!(self.running.is_none(), "the broker is already running");
        let stderr = fs::File::options().create(true).append(true).open(self.log_path()).unwrap();
        self.command(&["serve"]).stdout(stdout).stderr(stderr).spawn().unwrap()
    }

    pub fn try_launch(&mut self) -> Result<(), Refusal> {
        let mut child = self.spawn(Stdio::piped());

        // The thread reads to the end, so that the broker never writes to a closed pipe.
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, addresses) = mpsc::channel();
        self.admin_address = Arc::default();
        let admin_address = self.admin_address.clone();
        thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if let Some(rest) = line.strip_prefix("Listening on ") {
                    let address = rest.split_whitespace().next().unwrap_or_default().replace("localhost", "127.0.0.1");
                    let _ = sender.send(address.parse::<SocketAddr>().expect("an address"));
                } else if let Some(rest) = line.strip_prefix("Metrics are at http://") {
                    admin_address.get_or_init(|| rest.trim_end_matches("/metrics").parse().expect("an address"));
                }
            }
        });
        match addresses.recv_timeout(PATIENCE) {
            Ok(address) => {
                self.running = Some((child, address));
                Ok(())
            }
            Err(RecvTimeoutError::Disconnected) => Err(Refusal { status: child.wait().unwrap(), stderr: self.log() }),
            Err(RecvTimeoutError::Timeout) => {
                child.kill().unwrap();
                child.wait().unwrap();
                panic!("the broker neither served nor exited");
            }
        }
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(self.pid().expect("the broker is running"), Signal::TERM).unwrap();
        self.await_exit()
    }

    /// Stops the broker cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.terminate();
        assert!(status.success(), "the broker stopped with {status}");
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        let (mut child, _) = self.running.take().expect("the broker is running");
        assert_eq!(child.try_wait().unwrap(), None, "the broker had already exited");
        child.kill().unwrap();
        child.wait().unwrap();
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.launch();
    }

    /// Waits for an exit that nobody asked for.
    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        let (child, _) = self.running.as_mut().expect("the broker is running");
        let status = wait_for("the broker to exit", || child.try_wait().unwrap());
        self.running = None;
        status
    }

    /// `None` unless it was launched and has not been stopped since.
    pub fn pid(&self) -> Option<Pid> {
        self.running.as_ref().map(|(child, _)| Pid::from_child(child))
    }

    pub fn address(&self) -> SocketAddr {
        self.running.as_ref().expect("the broker is running").1
    }

    /// Where the last `launch` said that it serves HTTP.
    #[track_caller]
    pub fn admin_address(&self) -> SocketAddr {
        wait_for("the HTTP port", || self.admin_address.get().copied())
    }

    /// A new connection.
    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    /// Gives the next launches these as `log.dirs`. Each is a name for `directory`.
    pub fn use_directories(&mut self, names: &[&str]) {
        let paths = Vec::from_iter(names.iter().map(|name| self.directory(name).display().to_string()));
        self.set(&format!("log.dirs={}", paths.join(",")));
    }

    /// A path in this broker's own temporary directory.
    pub fn directory(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The first of `log.dirs`.
    pub fn data_dir(&self) -> &Path {
        Path::new(self.settings["log.dirs"].split(',').next().unwrap())
    }

    /// Every file under the data directory, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        super::files_under(self.data_dir())
    }

    /// What all launches so far have written to standard error.
    pub fn extent_bytes(&self) -> u64 {
        let extents = self.files().into_iter().filter(|file| file.extension().is_some_and(|end| end == "extent"));
        extents.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// The most memory that the process has had resident at once, less its code, which is large in a debug build.
    pub fn peak_memory_bytes(&self) -> usize {
        let (child, _) = self.running.as_ref().expect("the broker is running");
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let bytes = |field| {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the broker is alive");
            line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
        };
        bytes("VmHWM:") - bytes("RssFile:")
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("stderr")
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some((mut child, _)) = self.running.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if thread::panicking() {
            eprintln!("The log of node {}:\n{}", self.settings.get("node.id").map_or("1", String::as_str), self.log());
        }
    }
}
