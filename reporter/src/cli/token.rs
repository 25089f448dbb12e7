//! `sledger token`

use std::io::Write;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{
    calendar,
    table::{Column, human},
};
use sledger_record::{Seconds, Text};
use sledger_site::{
    diagnostics::{WrongUsage, note, stdout},
    names,
};
use sledger_store::{Store, Token, TokenAnswer, TokenRefusal, TokenRequest, Tokens};

use super::{
    output::{self, FormatArgs, ZoneArgs},
    source::SourceArgs,
};

const EXAMPLES: &str =
    "A token lets a script read the portal's API as you. It changes nothing, and opens no page.

Examples:
  sledger token create notebook               Print a new token, which lasts 90 days
  sledger token create grafana --expires 365d
  sledger token list
  sledger token revoke 3f9a0c51b2e7";

/// Make, list and revoke your tokens for the API
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true, override_usage = "sledger token [OPTIONS] [COMMAND]")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new token. It is shown only this once
    #[command(aliases = ["make", "new"])]
    Create {
        /// What it is for, so that you know it in the list
        name: Option<String>,
        /// How long it lasts: 12h, 30d, at most 366d
        #[arg(long, value_name = "LENGTH", default_value = "90d", value_parser = length)]
        expires: Seconds,
        #[command(flatten)]
        source: SourceArgs,
    },
    /// List your tokens, which is the default
    List(ListArgs),
    /// End a token at once. An admin can end anyone's
    Revoke {
        /// Its id in the list, or the token itself
        id: String,
        #[command(flatten)]
        source: SourceArgs,
    },
}

#[derive(clap::Args)]
struct ListArgs {
    /// Everyone's, if you are an admin
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    source: SourceArgs,
}

fn length(typed: &str) -> Result<Seconds, &'static str> {
    let has_unit = typed.ends_with(|last: char| last.is_ascii_alphabetic());
    let seconds = calendar::seconds_in(&typed.to_ascii_lowercase()).filter(|_| has_unit);
    seconds.map(|seconds| Seconds(seconds.unsigned_abs())).ok_or("expected a length such as 12h or 30d")
}

/// Whoever can open the store is its admin.
pub fn ask(source: &SourceArgs, request: TokenRequest) -> Result<TokenAnswer> {
    if let Some(server) = source.client()? {
        return server.tokens(request);
    }
    let of_dump = || TokenRefusal("a dump has no tokens: they are kept in a store".into());
    let dir = source.store_dir()?.ok_or_else(of_dump)?;
    if !Store::exists(&dir) {
        // It says why.
        Store::open(&dir)?;
    }
    Tokens(&dir).answer(request, &names::me(), true)
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self.command.unwrap_or(Command::List(self.list)) {
            Command::Create { name, expires, source } => {
                let label = name.as_deref().and_then(Text::non_empty);
                let TokenAnswer { tokens, secret } =
                    ask(&source, TokenRequest::Create { label, life: expires })?;
                let (token, secret) = tokens.first().zip(secret).context("no token was made")?;
                let (zone, mut out) = (TimeZone::system(), stdout());
                writeln!(out, "{secret}").and_then(|()| out.flush())?;
                note(format_args!(
                    "Keep it to yourself: until {} {}, it shows all that you may see. Its id is {}.",
                    human::time(token.expires, &zone),
                    human::zone(&zone),
                    token.id
                ));
            }
            Command::List(ListArgs { all, format, zone, source }) => {
                let tokens = ask(&source, TokenRequest::List { of_everyone: all })?.tokens;
                write(&tokens, &output::style(format.format, &zone.zone()))?;
            }
            Command::Revoke { id, source } => {
                let id =
                    Some(id.trim()).filter(|id| !id.is_empty()).ok_or(WrongUsage("name a token".into()))?;
                for token in ask(&source, TokenRequest::Revoke(id.into()))?.tokens {
                    note(format_args!("Revoked the token {} of {}", token.id, human::printable(&token.user)));
                }
            }
        }
        Ok(())
    }
}

fn write(tokens: &[Token], style: &Style) -> Result<()> {
    let (column, mut out) = (Column::<Token>::new, stdout());
    let columns = [
        column("id", "ID", |token| (&token.id).into()),
        column("name", "NAME", |token| token.label.as_ref().into()),
        column("user", "USER", |token| (&token.user).into()),
        column("created", "CREATED", |token| token.created.into()),
        column("expires", "EXPIRES", |token| token.expires.into()),
        column("expired", "EXPIRED", |token| token.has_expired().into()),
    ];
    if tokens.is_empty() && style.is_table() {
        return Ok(writeln!(out, "No tokens. `sledger token create` makes one.").and_then(|()| out.flush())?);
    }
    Ok(style.write(out, &columns, tokens)?)
}
