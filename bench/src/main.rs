//! Loads for `scripts/bench`.

mod history;
mod machine;
mod population;
mod running;
mod senders;
mod shapes;

use std::{
    env,
    io::{self, BufWriter},
};

use anyhow::{Result, bail};

const USAGE: &str = "usage:
  sledger-bench history JOBS               print an invented history as `sacct -aP --noconvert` would
  sledger-bench show WHAT                  print its nodes as scontrol would, or its events or reservations as sacctmgr
  sledger-bench steps FIRST END            print the records of these steps of one job, as an inbox holds them
  sledger-bench requeues FIRST END         print these runs of one job as `sacct -P` would
  sledger-bench send HOST:PORT UID EACH    200 senders deliver records, EACH on a connection; prints count and seconds
  sledger-bench queue STEPS START          print the running jobs of so many steps as squeue would
  sledger-bench snapshots HOST:PORT UID STEPS START MINUTES   send their snapshots; prints count and refusals
  sledger-bench munge                      200 threads make and check credentials; prints count and seconds";

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["history", jobs] => {
            Ok(history::write(BufWriter::with_capacity(1 << 20, io::stdout()), jobs.parse()?)?)
        }
        ["show", "nodes"] => Ok(machine::nodes(BufWriter::new(io::stdout()))?),
        ["show", "events"] => Ok(machine::events(BufWriter::new(io::stdout()))?),
        ["show", "reservations"] => Ok(machine::reservations(BufWriter::new(io::stdout()))?),
        ["steps", first, end] => shapes::steps(BufWriter::new(io::stdout()), first.parse()?..end.parse()?),
        ["requeues", first, end] => {
            shapes::requeues(BufWriter::new(io::stdout()), first.parse()?..end.parse()?)
        }
        ["send", address, uid, each] => senders::send(address.parse()?, uid.parse()?, each.parse()?),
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
