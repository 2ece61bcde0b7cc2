//! `penstock cluster`: a trial cluster on loopback, each node a child process that runs `penstock serve FILE`.

use crate::{
    client::{self, Address, Client},
    config::Settings,
    host,
    runtime::{self, StopSignals},
};
use futures_util::future::{Either, select};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    error::Error,
    fs,
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    pin::pin,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

const PORT_DEFAULT: u16 = 9092;
/// How far a node's controller port lies above its client port.
const CONTROLLER_PORT_STEP: u16 = 100;
const VOTERS_MAX: u16 = 3;
const START_POLL: Duration = Duration::from_millis(20);
const RUN_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to run on this machine. The first three are also the controllers
    #[arg(long, value_name = "NODES", value_parser = clap::value_parser!(u16).range(1..=32))]
    local: u16,
    /// Where the nodes' settings, logs and data go. A second run uses what is there
    #[arg(long, value_name = "DIR", default_value = "cluster-data")]
    dir: PathBuf,
    /// The first node's port; the others follow it, and the controllers are 100 above [default: 9092]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=65000))]
    port: Option<u16>,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    host::check_kernel()?;
    let files = settings_files(&args)?;
    let signals = StopSignals::catch()?;
    let mut nodes = Nodes(Vec::new());
    for file in files {
        nodes.0.push(Node::start(file)?);
    }
    runtime::block_on(async {
        match select(pin!(signals.received()), pin!(nodes.watch())).await {
            Either::Left(_) => Ok(()),
            Either::Right((error, _)) => error,
        }
    })??;
    say("Stopping\n");
    nodes.stop()
}

/// Writes the nodes' files on the first run. Later they are the user's to edit.
fn settings_files(args: &Args) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let dir = std::path::absolute(&args.dir)?;
    let home = |id: u16| dir.join(format!("node-{id}"));
    let file = |id| home(id).join("server.properties");
    let found = (1..=u16::MAX).take_while(|&id| file(id).exists()).count();
    if found == 0 {
        // Node 1 comes last, so that an interrupted run counts as none.
        for id in (1..=args.local).rev() {
            fs::create_dir_all(home(id))
                .and_then(|()| fs::write(file(id), settings_text(args, id, &home(id))))
                .map_err(|error| format!("cannot write {}: {error}", file(id).display()))?;
        }
    } else if found != usize::from(args.local) {
        return Err(
            format!("{} holds a cluster of {found}; use --local {found}, or another --dir", dir.display()).into()
        );
    } else if let Some(port) = args.port
        && client_address(&file(1))?.port != port
    {
        return Err(format!(
            "the cluster in {} has other ports; leave out --port, or use another --dir",
            dir.display()
        )
        .into());
    }
    Ok((1..=args.local).map(file).collect())
}

fn settings_text(args: &Args, id: u16, home: &Path) -> String {
    let client = |id: u16| args.port.unwrap_or(PORT_DEFAULT) + id - 1;
    let controller = |id| format!("127.0.0.1:{}", client(id) + CONTROLLER_PORT_STEP);
    let voters = Vec::from_iter((1..=args.local.min(VOTERS_MAX)).map(|id| format!("{id}@{}", controller(id))));
    let (roles, more_listeners) = match id <= VOTERS_MAX {
        true => ("broker,controller", format!(",CONTROLLER://{}", controller(id))),
        false => ("broker", String::new()),
    };
    format!(
        "node.id={id}\n\
         process.roles={roles}\n\
         controller.quorum.voters={}\n\
         controller.listener.names=CONTROLLER\n\
         listeners=PLAINTEXT://127.0.0.1:{}{more_listeners}\n\
         log.dirs={}\n\
         # The nodes share this machine.\n\
         shards=1\n\
         memory.bytes=268435456\n",
        voters.join(","),
        client(id),
        home.join("data").display().to_string().replace('\\', "\\\\"),
    )
}

fn client_address(file: &Path) -> Result<Address, Box<dyn Error>> {
    let listener = Settings::load(Some(file), &[])?.0.listeners.into_iter().next();
    let listener = listener.ok_or_else(|| format!("{} does not describe a broker", file.display()))?;
    Ok(Address { host: listener.advertised_host, port: listener.advertised_port })
}

/// Those that still run. Dropping them stops them.
struct Nodes(Vec<Node>);

struct Node {
    file: PathBuf,
    address: Address,
    process: Child,
    /// Stands where this run's output begins, or as far as it has been read.
    log: fs::File,
    output: Vec<u8>,
}

impl Nodes {
    /// Ends only if the cluster does not come up, or has no node left.
    async fn watch(&mut self) -> Result<(), Box<dyn Error>> {
        let count = self.0.len();
        for next in 0..count {
            while !self.0[next].serves(count).await? {
                if let Some((mut node, status)) = self.take_ended()? {
                    let (file, output) = (node.file.display().to_string(), node.output()?);
                    return Err(format!("the node of {file} did not start ({status}):\n{}", output.trim_end()).into());
                }
                runtime::sleep(START_POLL).await;
            }
        }
        self.announce();
        while !self.0.is_empty() {
            match self.take_ended()? {
                Some((node, status)) => say(&format!(
                    "The node at {} has ended ({status}). To bring it back: penstock serve {}\n",
                    node.address,
                    node.file.display()
                )),
                None => runtime::sleep(RUN_POLL).await,
            }
        }
        Err("every node has ended".into())
    }

    fn announce(&self) {
        let line = |(node, id): (&Node, u16)| {
            format!(
                "Node {id} is at {}, pid {}, log {}\n",
                node.address,
                node.process.id(),
                log_of(&node.file).display()
            )
        };
        let nodes: String = self.0.iter().zip(1..).map(line).collect();
        let addresses = Vec::from_iter(self.0.iter().map(|node| node.address.to_string())).join(",");
        say(&format!("{nodes}Connect any Kafka client with bootstrap.servers={addresses}\nCtrl-C stops the cluster\n"));
    }

    fn take_ended(&mut self) -> io::Result<Option<(Node, ExitStatus)>> {
        for at in 0..self.0.len() {
            if let Some(status) = self.0[at].process.try_wait()? {
                return Ok(Some((self.0.remove(at), status)));
            }
        }
        Ok(None)
    }

    fn stop(&mut self) -> Result<(), Box<dyn Error>> {
        // A child that has not been waited for keeps its pid, so the signal cannot reach a stranger.
        self.0.iter().for_each(|node| _ = kill_process(Pid::from_child(&node.process), Signal::TERM));
        let ended = Vec::from_iter(self.0.drain(..).map(|mut node| (node.process.wait(), node.file)));
        for (status, file) in ended {
            let status = status?;
            if !status.success() {
                return Err(format!("a node did not stop cleanly ({status}); see {}", log_of(&file).display()).into());
            }
        }
        Ok(())
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

impl Node {
    fn start(file: PathBuf) -> Result<Self, Box<dyn Error>> {
        let address = client_address(&file)?;
        let output = fs::File::options().create(true).append(true).open(log_of(&file))?;
        let mut log = fs::File::open(log_of(&file))?;
        log.seek(io::SeekFrom::End(0))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg(&file).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(Self { file, address, process: command.spawn()?, log, output: Vec::new() })
    }

    fn output(&mut self) -> io::Result<String> {
        self.log.read_to_end(&mut self.output)?;
        Ok(String::from_utf8_lossy(&self.output).into_owned())
    }

    /// Whether it answers, and knows of this many brokers.
    async fn serves(&mut self, brokers: usize) -> io::Result<bool> {
        // Until it says so, whatever answers at its port is another program.
        if !self.output()?.contains("Listening on ") {
            return Ok(false);
        }
        let patience = Duration::from_secs(1);
        let options = client::Options { client_id: "penstock-cluster".into(), request_timeout: patience, patience };
        let Ok(client) = Client::connect(std::slice::from_ref(&self.address), options).await else { return Ok(false) };
        Ok(client.metadata(&[]).await.is_ok_and(|metadata| metadata.brokers.len() >= brokers))
    }
}

fn log_of(file: &Path) -> PathBuf {
    file.with_file_name("log")
}

/// A closed standard output is no reason to stop the cluster.
fn say(text: &str) {
    _ = io::stdout().write_all(text.as_bytes());
}
