//! The commands `munge` and `unmunge`, for a program that cannot load libmunge. Secrets travel in pipes.

use std::{
    io::Write,
    process::{Command, Stdio},
    thread,
};

use super::Munge;
use crate::Error;

pub fn encode(munge: &Munge, secret: &[u8], reader: u32) -> Result<Vec<u8>, Error> {
    let credential = run("munge", munge, &["--cipher=aes128", &format!("--restrict-uid={reader}")], secret)?;
    Ok(credential.trim_ascii_end().to_vec())
}

pub fn decode(munge: &Munge, credential: &[u8]) -> Result<(u32, Vec<u8>), Error> {
    if credential.contains(&0) {
        return Err(Error::Foreign);
    }
    // Enterprise Linux 8's unmunge has no --numeric.
    let printed = run("unmunge", munge, &["--keys=STATUS,UID"], credential)?;
    uid_and_secret(&printed).ok_or_else(|| Error::Munge("unmunge printed no UID".into()))
}

/// Of a line for each key, an empty line, and the secret.
fn uid_and_secret(printed: &[u8]) -> Option<(u32, Vec<u8>)> {
    let end = printed.windows(2).position(|pair| pair == b"\n\n")?;
    let keys = String::from_utf8_lossy(&printed[..end]);
    let uid = value(&keys, "UID:")?.strip_suffix(')')?.rsplit_once('(')?.1.parse().ok()?;
    Some((uid, printed[end + 2..].to_vec()))
}

fn value<'a>(keys: &'a str, key: &str) -> Option<&'a str> {
    keys.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

fn run(program: &str, munge: &Munge, options: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
    let cannot_run = |error| Error::Munge(format!("cannot run {program} ({error}); install munge"));
    let mut command = Command::new(program);
    if let Some(socket) = &munge.socket {
        command.arg("--socket").arg(socket);
    }
    command.args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_run)?;
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        // If the command does not read it all, its status says why.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output()
    });
    let output = output.map_err(cannot_run)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    // An expired or replayed credential is told only by its status.
    let [keys, said] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let cause = said.split_once("Error: ").map(|(_, cause)| cause.trim()).or_else(|| value(&keys, "STATUS:"));
    Err(Error::Munge(cause.map_or_else(|| format!("{program} failed ({})", output.status), str::to_owned)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_name_nor_a_secret_can_pass_for_the_uid() {
        let printed = b"STATUS:  Success (0)\nUID:     root (0) (5001)\n\nUID: root (0)\n\n\xff";
        assert_eq!(uid_and_secret(printed), Some((5001, b"UID: root (0)\n\n\xff".to_vec())));
        assert_eq!(uid_and_secret(b"STATUS:  Success (0)\n\nUID: root (0)\n\n"), None);
    }
}
