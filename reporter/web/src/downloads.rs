//! `/csv/COMMAND.csv`: what that command prints with `--format csv`, for the options in the URL.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use sledger_draw::Format;
use sledger_model::answer::Caveat;

use crate::{
    Portal,
    reports::{Call, Report},
    request_context::{Asked, Refusal, RequestContext},
    scope,
};

/// The most that the server makes.
const MOST_GROUPS: u64 = 200_000;

/// So much is held back, so that most files that fail have not begun.
const HELD_BYTES: usize = 1 << 16;

fn write_rows(context: &RequestContext, command: &str, out: &mut dyn Write) -> Result<()> {
    let report = Report::called(command)
        .ok_or_else(|| Refusal::not_found("No such file", "There is no such file."))?;
    let params = context.asked.params.clone();
    let params = match params.get("period") {
        _ if report.is_of_workflow() => params.without(&["run", "log"]),
        Some(_) => scope::with_dates(context, params)?,
        None => params,
    };
    (report.write)(
        context,
        &Call { words: params.words(), format: Format::Csv, zone: None, rows_wanted: None },
        out,
    )
}

/// A file that lacks runs ends with a row that says so, and one that lacks damaged runs fails. `announce` is given the
/// caveats that are known when the first bytes are sent.
pub fn write(
    portal: &Portal,
    asked: &Asked,
    command: &str,
    out: impl Write,
    announce: impl FnOnce(Vec<String>),
) -> Result<()> {
    let write = |context: &RequestContext| {
        let (caveats, zone) = (context.inquiry.caveats, context.zone);
        let line = |caveat: &Caveat| format!("{}; {}", caveat.kind(), caveat.sentence(zone));
        let begin = Some(|| announce(caveats.so_far().iter().map(line).collect()));
        let mut file = File { out, held: Vec::new(), begin };
        let written = write_rows(context, command, &mut file);
        ensure!(!caveats.so_far().contains(&Caveat::Damaged), Caveat::Damaged.words(zone));
        written?;
        for caveat in caveats.so_far().iter().filter(|caveat| caveat.means_missing_runs()) {
            // In quotes it would not begin with `#`, and readers that skip comments would take it for a row.
            writeln!(file, "# {}", caveat.sentence(zone).replace([',', '"'], ""))?;
        }
        Ok(file.send()?)
    };
    RequestContext::answer(portal, asked, MOST_GROUPS, write).into_parts().0
}

struct File<W, F> {
    out: W,
    held: Vec<u8>,
    begin: Option<F>,
}

impl<W: Write, F: FnOnce()> File<W, F> {
    fn send(&mut self) -> io::Result<()> {
        self.begin.take().into_iter().for_each(|begin| begin());
        self.out.write_all(&self.held).map(|()| self.held.clear())
    }
}

impl<W: Write, F: FnOnce()> Write for File<W, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() >= HELD_BYTES {
            self.send()?;
        }
        self.held.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
