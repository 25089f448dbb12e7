//! Fills the built-in templates, or a site's.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow};
use jiff::tz::TimeZone;
use minijinja::{Environment, syntax::SyntaxConfig, value::Serde};
use serde_json::Value;
use sledger_model::{answer::Answer, table::human::printable};
use sledger_site::input;

use super::Mail;

const BUILT_IN: [(&str, &str); 2] =
    [("builtin.txt", include_str!("builtin.txt")), ("builtin.html", include_str!("builtin.html"))];

/// Steps of a template, which must not loop for ever. The built-in ones take some thousands.
const FUEL: u64 = 5_000_000;

pub struct Body {
    pub text: String,
    pub html: String,
}

pub struct Templates(Environment<'static>);

impl Templates {
    /// With the files in the site's folder that end in `.txt` or `.html`. The latter escape what they print.
    pub fn load(folder: Option<&Path>) -> Result<Self> {
        let mut all = Environment::new();
        all.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        all.set_fuel(Some(FUEL));
        BUILT_IN.iter().try_for_each(|(name, source)| all.add_template(name, source))?;
        let Some(folder) = folder else { return Ok(Self(all)) };
        let add_each = || {
            for entry in fs::read_dir(folder)? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if name.ends_with(".txt") || name.ends_with(".html") {
                    let source = input::read_settings_text(&folder.join(&name)).context(name.clone())?;
                    all.add_template_owned(name, source)?;
                }
            }
            anyhow::Ok(Self(all))
        };
        add_each().with_context(|| format!("cannot read the templates in {}", folder.display()))
    }

    pub fn fill(&self, answer: Answer<Mail>, zone: &TimeZone) -> Result<Body> {
        // Every site's template shows the lead.
        let (mut mail, caveats) = answer.into_parts();
        mail.lead.extend(caveats.iter().map(|caveat| caveat.sentence(zone)));
        let mail = &mail;
        let mut values = serde_json::to_value(mail)?;
        make_printable(&mut values);
        let fill = |ending: &str| {
            let names = [mail.kind, "mail", "builtin"].map(|stem| format!("{stem}.{ending}"));
            let template = names.iter().find_map(|name| self.0.get_template(name).ok());
            let filled = template.context("there is no template")?.render(Serde(&values));
            filled.map_err(|error| anyhow!("cannot fill a mail's template: {error}"))
        };
        Ok(Body { text: fill("txt")?, html: fill("html")? })
    }
}

/// Whatever the template does, a job's name begins no line of its own.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(members) => members.values_mut().for_each(make_printable),
        _ => {}
    }
}
