//! Reads this node's GPUs with the plugin's own code, just before and after their maker's tool does.

mod vendor;

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use sledger_gpu::{Card, Device, GpuReading, Installed};

use self::vendor::{Cards, Figures};
use super::{Check, Finding};

const GPU: Check = Check("gpu");

/// A load changes between two readings, so a figure differs only if it does each time.
const TRIES: usize = 3;

/// Between our two readings, at least: the power follows from the energy used in between.
const PAUSE: Duration = Duration::from_secs(1);

const PATIENCE: Duration = Duration::from_secs(150);

/// For each of [`Figures`]: its name, its unit, and by how much it may differ, as an amount and a share.
const FIGURES: [(&str, &str, f64, f64); 3] =
    [("utilisation", "%", 10.0, 0.0), ("memory", " MiB", 16.0, 0.02), ("power", " W", 10.0, 0.15)];

const CURE: &str = "run this again under a steady load. If it still differs, do not rely on that figure, and send \
                    these lines to slurm-ledger's maintainers";

struct Maker {
    tool: &'static str,
    ask: fn() -> Result<Cards, String>,
    installed: fn() -> Result<Vec<Installed>, String>,
}

const MAKERS: [Maker; 2] = [
    Maker { tool: "nvidia-smi", ask: vendor::of_nvidia, installed: of_nvidia },
    Maker { tool: "amd-smi", ask: vendor::of_amd, installed: || Ok(sledger_gpu::installed_of_amd()) },
];

fn of_nvidia() -> Result<Vec<Installed>, String> {
    match cfg!(target_feature = "crt-static") {
        true => Err("the static build of sledger cannot load libnvidia-ml.so.1".into()),
        false => sledger_gpu::installed_of_nvidia(),
    }
}

pub fn check() -> Vec<Finding> {
    let (sender, found) = mpsc::channel();
    // Not joined, since a driver may hang.
    thread::spawn(move || sender.send(Vec::from_iter(MAKERS.iter().flat_map(of_maker))));
    match found.recv_timeout(PATIENCE) {
        Ok(findings) if findings.is_empty() => {
            vec![GPU.problem(
                "this host shows no GPU of NVIDIA's or AMD's",
                "run this on a GPU node, as root or in a job that has a GPU. If this is one, check that the driver is \
                 loaded, and for NVIDIA that libnvidia-ml.so.1 is installed",
            )]
        }
        Ok(findings) => findings,
        Err(_) => {
            vec![GPU.problem("the GPUs' driver does not answer", "look for its errors in the kernel's log")]
        }
    }
}

fn of_maker(Maker { tool, ask, installed }: &Maker) -> Vec<Finding> {
    let (cards, cause) = installed().map_or_else(|cause| (Vec::new(), Some(cause)), |cards| (cards, None));
    let (mut findings, mut watched) = (Vec::new(), Vec::new());
    let cure = "check that the driver and its library are installed as on the other GPU nodes";
    for card in &cards {
        match sledger_gpu::open(&card.allocation) {
            Ok(devices) => watched.extend(devices.into_iter().map(|device| Watched::new(card, device))),
            Err(cause) => findings.push(GPU.problem(cause, cure)),
        }
    }
    let mut listed = Ok(Cards::new());
    for _ in 0..TRIES {
        let before = Vec::from_iter(watched.iter_mut().map(|card| (card.device.read(&[]), Instant::now())));
        listed = ask();
        thread::sleep(if watched.is_empty() { Duration::ZERO } else { PAUSE });
        for (card, before) in watched.iter_mut().zip(before) {
            card.compare(before, listed.as_ref().ok().and_then(|listed| listed.get(&card.card.id)));
        }
        if listed.is_err() || watched.iter().all(|card| card.pairs.iter().all(|pair| pair.agrees)) {
            break;
        }
    }
    match &listed {
        Err(cause) if !cards.is_empty() => {
            findings.push(
                GPU.warning(cause, format!("put {tool} on the PATH, so that the figures can be compared")),
            );
        }
        // A card in MIG mode is read by its slices, which the tool does not list.
        Ok(listed) if listed.len() > cards.len() => findings.push(GPU.problem(
            format!(
                "{tool} shows {} GPUs, and the plugin would find {}{}",
                listed.len(),
                cards.len(),
                cause.map_or(String::new(), |cause| format!(": {cause}"))
            ),
            cure,
        )),
        _ => {}
    }
    watched.iter().map(|card| card.finding(tool)).chain(findings).collect()
}

#[derive(Clone, Copy, Default)]
struct Pair {
    ours: Option<f64>,
    theirs: Option<f64>,
    /// Or cannot be compared.
    agrees: bool,
}

struct Watched<'a> {
    card: &'a Installed,
    device: Box<dyn Device>,
    latest: GpuReading,
    /// Of the first try in which each agreed, or else of the last.
    pairs: [Pair; 3],
}

impl<'a> Watched<'a> {
    fn new(card: &'a Installed, device: Box<dyn Device>) -> Self {
        Self { card, device, latest: GpuReading::default(), pairs: Default::default() }
    }

    fn compare(&mut self, (before, then): (GpuReading, Instant), theirs: Option<&Figures>) {
        self.latest = self.device.read(&[]);
        let used =
            self.latest.millijoules.zip(before.millijoules).map(|(now, before)| now as f64 - before as f64);
        let watts = used.map(|used| used / 1000.0 / then.elapsed().as_secs_f64());
        let [before, after] = [&before, &self.latest].map(|reading| {
            [
                reading.busy_percent.map(f64::from),
                reading.memory.map(|bytes| bytes as f64 / f64::from(1 << 20)),
                watts,
            ]
        });
        for (place, pair) in self.pairs.iter_mut().enumerate().filter(|(_, pair)| !pair.agrees) {
            let (ours, theirs, (.., amount, share)) =
                (after[place], theirs.and_then(|all| all[place]), FIGURES[place]);
            let agrees = ours.zip(theirs).is_none_or(|(ours, theirs)| {
                let (earlier, slack) = (before[place].unwrap_or(ours), amount + share * theirs);
                (ours.min(earlier) - slack..=ours.max(earlier) + slack).contains(&theirs)
            });
            *pair = Pair { ours, theirs, agrees };
        }
    }

    fn finding(&self, tool: &str) -> Finding {
        let file = match self.card.allocation.held[0].card {
            Some(Card::Nvidia(minor)) => format!("/dev/nvidia{minor}"),
            Some(Card::Drm([_, minor])) => format!("/dev/dri/renderD{minor}"),
            None => String::new(),
        };
        let each = || self.pairs.iter().zip(FIGURES);
        let figures = each().map(|(pair, (name, unit, ..))| {
            let [ours, theirs] =
                [pair.ours, pair.theirs].map(|it| it.map_or("unknown".into(), |it| format!("{it:.0}{unit}")));
            format!("{name} {ours} ({tool}: {theirs})")
        });
        let more = [
            (self.latest.is_throttled.is_some(), "throttling"),
            (self.latest.xids.is_some(), "Xid errors"),
            (self.latest.sm_activity.is_some(), "SM activity"),
            (self.latest.tensor_activity.is_some(), "tensor activity"),
            (self.latest.memory_activity.is_some(), "memory activity"),
        ];
        let more =
            Vec::from_iter(more.into_iter().filter(|(is_read, _)| *is_read).map(|(_, name)| name)).join(", ");
        let more = if more.is_empty() { more } else { format!("; also read, but not compared: {more}") };
        let found = format!("{file}, {}: {}{more}", self.card.id, Vec::from_iter(figures).join(", "));
        let named = |holds: fn(&Pair) -> bool| {
            Vec::from_iter(each().filter(|(pair, _)| holds(pair)).map(|(_, (name, ..))| name)).join(" and ")
        };
        let [differing, unread, compared] = [
            named(|pair| !pair.agrees),
            named(|pair| pair.ours.is_none() && pair.theirs.is_some()),
            named(|pair| pair.ours.is_some() && pair.theirs.is_some()),
        ];
        match () {
            _ if !differing.is_empty() => GPU.problem(format!("{found}. They differ in {differing}"), CURE),
            _ if !unread.is_empty() => {
                GPU.warning(found, format!("expect a job with only this GPU to lack its {unread}"))
            }
            _ if compared.is_empty() => GPU.skipped(format!("{found}. Nothing could be compared")),
            _ => GPU.ok(found),
        }
    }
}
