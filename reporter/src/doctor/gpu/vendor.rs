//! What nvidia-smi and amd-smi say of their cards.

use std::{
    collections::BTreeMap,
    io::Read,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::Value;
use sledger_site::child::TimedChild;

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_BYTES: u64 = 16 << 20;

/// Percent busy, MiB in use, and watts.
pub type Figures = [Option<f64>; 3];

/// By UUID or PCI address.
pub type Cards = BTreeMap<String, Figures>;

fn output(program: &str, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).stdin(Stdio::null()).stdout(Stdio::piped());
    let describe = |error| format!("cannot run {program}: {error}");
    let mut child = TimedChild::spawn(&mut command, 300).map_err(describe)?;
    let (pipe, (sender, printed)) = (child.process.stdout.take().expect("it is piped"), mpsc::channel());
    thread::spawn(move || {
        let mut text = String::new();
        sender.send(pipe.take(MOST_BYTES).read_to_string(&mut text).map(|_| text))
    });
    match child.wait(PATIENCE).map_err(describe)? {
        Some(status) if status.success() => printed
            .recv_timeout(PATIENCE)
            .map_err(|_| format!("{program} left its output open"))?
            .map_err(describe),
        Some(status) => Err(format!("{program} ended with {status}: {}", child.said().unwrap_or_default())),
        None => Err(format!("{program} did not answer within {} s", PATIENCE.as_secs())),
    }
}

pub fn of_nvidia() -> Result<Cards, String> {
    let arguments = "--query-gpu=uuid,utilization.gpu,memory.used,power.draw --format=csv,noheader,nounits";
    // What a card lacks is `[N/A]`.
    let card = |line: &str| {
        let mut cells = line.split(',').map(str::trim);
        Some((cells.next()?.to_owned(), [(); 3].map(|()| cells.next()?.parse().ok())))
    };
    Ok(output("nvidia-smi", arguments)?.lines().filter_map(card).collect())
}

pub fn of_amd() -> Result<Cards, String> {
    let [listed, metrics] = ["list --json", "metric --usage --mem-usage --power --json"].map(rows_of_amd);
    let (listed, metrics) = (listed?, metrics?);
    let card = |listed: &Value| {
        let row = metrics.iter().find(|row| row["gpu"] == listed["gpu"])?;
        // Early releases give bare numbers, and call the power by another name.
        let figure = |path| row.pointer(path).and_then(|it| it.get("value").unwrap_or(it).as_f64());
        let watts = figure("/power/socket_power").or(figure("/power/average_socket_power"));
        let figures = [figure("/usage/gfx_activity"), figure("/mem_usage/used_vram"), watts];
        Some((listed["bdf"].as_str()?.to_ascii_lowercase(), figures))
    };
    Ok(listed.iter().filter_map(card).collect())
}

/// Warnings may come before the JSON, and from ROCm 7 on the rows of `metric` are under `gpu_data`.
fn rows_of_amd(arguments: &str) -> Result<Vec<Value>, String> {
    let text = output("amd-smi", arguments)?;
    let starts = text.match_indices(['[', '{']).take(100);
    let json = starts.filter_map(|(at, _)| serde_json::from_str::<Value>(&text[at..]).ok()).next();
    let rows = json.and_then(|json| json.get("gpu_data").unwrap_or(&json).as_array().cloned());
    rows.ok_or(format!("`amd-smi {arguments}` printed no list of cards in JSON"))
}
