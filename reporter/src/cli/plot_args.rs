//! The options of every command that draws.

use sledger_draw::plot::{PlotOptions, Size};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = None)]
pub struct PlotArgs {
    /// The plot's title
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The plot's width and height, each from 300 to 5000 pixels
    #[arg(long, value_name = "WxH", default_value_t)]
    size: Size,
}

impl PlotArgs {
    pub fn look(&self) -> PlotOptions {
        PlotOptions { title: self.title.clone(), size: self.size }
    }
}
