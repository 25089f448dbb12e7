//! What a user may choose about any picture.

use std::{fmt, ops::RangeInclusive, path::Path, str::FromStr};

use anyhow::Result;
use clap::ValueEnum;
use sledger_site::diagnostics::WrongUsage;

use super::style::fine;

#[derive(Clone, Debug, Default)]
pub struct PlotOptions {
    pub title: Option<String>,
    pub size: Size,
}

impl PlotOptions {
    /// So wide that its text has the size of the page's.
    pub fn across_a_page() -> Self {
        Self { title: None, size: Size { width: 2100, height: 900 } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ImageFormat {
    Png,
    Svg,
    Pdf,
}

impl ImageFormat {
    /// Ask before the work begins, so that a wrong name fails at once.
    pub fn of(path: &Path) -> Result<Self> {
        let format = path.extension().and_then(|extension| Self::from_str(extension.to_str()?, true).ok());
        let refusal =
            || WrongUsage(format!("{}: an image's name ends in .png, .svg or .pdf", path.display()));
        Ok(format.ok_or_else(refusal)?)
    }

    pub fn extension(self) -> &'static str {
        ["png", "svg", "pdf"][self as usize]
    }
}

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub(super) width: u32,
    pub(super) height: u32,
}

/// The largest PNG takes 100 MB to draw.
const SIDES: RangeInclusive<u32> = 300..=5000;

/// What the layout needs with text at its usual size. Other pictures are laid out to fit, and then scaled.
const ROOM: (f64, f64) = (1200.0, 900.0);

impl Size {
    /// The width and height on which plotters draws.
    pub(super) fn canvas(self) -> (u32, u32) {
        let (width, height) = (f64::from(self.width), f64::from(self.height));
        let scale = (width / ROOM.0).min(height / ROOM.1);
        (fine(width / scale).unsigned_abs(), fine(height / scale).unsigned_abs())
    }
}

/// A 16:9 slide.
impl Default for Size {
    fn default() -> Self {
        Self { width: 1600, height: 900 }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}", self.width, self.height)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |text: &str| text.trim().parse().ok().filter(|side| SIDES.contains(side));
        let sides =
            text.split_once(['x', 'X', '×']).and_then(|(width, height)| side(width).zip(side(height)));
        sides.map(|(width, height)| Self { width, height }).ok_or_else(|| {
            format!(
                "expected pixels such as {}, each from {} to {}",
                Self::default(),
                SIDES.start(),
                SIDES.end()
            )
        })
    }
}
