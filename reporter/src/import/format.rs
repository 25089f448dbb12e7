//! Recognises a file's format by its content, and hands it to that format's reader.

use std::io::Read;

use anyhow::Result;

use super::{Options, delimited, lines::Lines, sink::Sink};
use crate::input;

pub fn read(bytes: Box<dyn Read>, options: &Options, sink: &mut Sink) -> Result<()> {
    delimited::read(&mut Lines::new(&mut input::text(bytes)), options, sink)
}
