//! Loads for `scripts/bench` and `scripts/soak`.

mod history;
mod machine;
mod players;
mod population;
mod programs;
mod running;
mod senders;
mod shapes;
mod wide;

use std::{
    env,
    io::{self, BufWriter},
};

use anyhow::{Result, bail};
use sledger_wire::{Munge, handshake::Server};

const USAGE: &str = "usage:
  sledger-bench history JOBS               print an invented history as `sacct -aP --noconvert` would
  sledger-bench show WHAT                  print its nodes as scontrol would, or its events or reservations as sacctmgr
  sledger-bench wide PART NOW              print a wide site's jobs, array, settings, assoc, coordinators, nodes or events
  sledger-bench programs JOBS              print the records of jobs whose programs are known, as an inbox holds them
  sledger-bench steps FIRST END            print the records of these steps of one job, as an inbox holds them
  sledger-bench requeues FIRST END         print these runs of one job as `sacct -P` would
  sledger-bench send HOST:PORT UID EACH    200 senders deliver records, EACH on a connection; prints count and seconds
  sledger-bench queue STEPS START          print the running jobs of so many steps as squeue would
  sledger-bench snapshots HOST:PORT UID STEPS START MINUTES   send their snapshots; prints count and refusals
  sledger-bench play-controller STORE PLAN PER_SECOND         append a plan's runs to the inbox
  sledger-bench play-node SPOOL HOST:PORT UID PLAN PER_SECOND  spool and send a plan's steps; prints those that are lost
  sledger-bench confirm HOST:PORT UID PLAN deliver a plan's steps; prints those that are confirmed
  sledger-bench munge                      200 threads make and check credentials; prints count and seconds";

fn server(address: &str, uid: &str) -> Result<Server> {
    Ok(Server { address: address.parse()?, munge: Munge::default(), trusted_uids: vec![uid.parse()?] })
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["history", jobs] => {
            Ok(history::write(BufWriter::with_capacity(1 << 20, io::stdout()), jobs.parse()?)?)
        }
        ["show", "nodes"] => Ok(machine::nodes(BufWriter::new(io::stdout()))?),
        ["show", "events"] => Ok(machine::events(BufWriter::new(io::stdout()))?),
        ["show", "reservations"] => Ok(machine::reservations(BufWriter::new(io::stdout()))?),
        ["wide", part, now] => Ok(wide::write(BufWriter::new(io::stdout()), part, now.parse()?)?),
        ["programs", jobs] => programs::write(BufWriter::new(io::stdout()), jobs.parse()?),
        ["steps", first, end] => shapes::steps(BufWriter::new(io::stdout()), first.parse()?..end.parse()?),
        ["requeues", first, end] => {
            shapes::requeues(BufWriter::new(io::stdout()), first.parse()?..end.parse()?)
        }
        ["send", address, uid, each] => senders::send(&server(address, uid)?, each.parse()?),
        ["play-controller", store, plan, rate] => players::controller(store.as_ref(), plan, rate.parse()?),
        ["play-node", spool, address, uid, plan, rate] => {
            players::node(spool.as_ref(), &server(address, uid)?, plan, rate.parse()?)
        }
        ["confirm", address, uid, plan] => players::confirm(&server(address, uid)?, plan),
        ["queue", steps, start] => {
            running::queue(BufWriter::new(io::stdout()), steps.parse()?, start.parse()?)
        }
        ["snapshots", address, uid, steps, start, minutes] => running::snapshots(
            address.parse()?,
            uid.parse()?,
            steps.parse()?,
            start.parse()?,
            minutes.parse()?,
        ),
        ["munge"] => senders::munge(),
        _ => bail!(USAGE),
    }
}
